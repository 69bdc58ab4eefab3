// The pieces that layers are made of. models/spec.ts explains each one's fields.
//
// A block is built from its spec, checks it, and asks its network's parts for all that it will need. That takes no
// device and reads no weight, so a model can be planned, or refused, before it loads.
#pragma once
#include "model/parts/kv_layers.h"
#include "model/parts/layer_inputs.h"
#include "model/parts/state_layers.h"
#include "model/parts/weights.h"

namespace rekindle {

inline constexpr int kMaxWidth = 1 << 18, kMaxPositions = 1 << 28;

// What the blocks of one network share.
struct Parts {
  explicit Parts(int width) : width(width) {}

  // What the next blocks ask for belongs to this layer, and so to its card.
  void begin(int layer) { weights.begin(layer), kv.begin(layer), states.begin(layer); }

  const int width;  // of the residual stream
  Weights weights;
  Scratch scratch;
  KvLayers kv;
  StateLayers states;
  Input& normed = scratch.input("normed", width);                    // the stream, as each block reads it
  const Later<Floats> residual = scratch.floats("residual", width);  // the stream itself, for a block with its own norm
  std::optional<LayerInputs> layer_inputs;
  Later<Floats> ones;         // with layer inputs: the gain through which they read the stream
  bool whole_images = false;  // some attention lets the rows of an image see each other
};

class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  virtual ~Block() = default;

  // From `Parts::normed` to what the block adds to the stream. It makes the same calls for any batch.
  virtual void run(Device& device, Floats& output) const = 0;
};

// A block through which later rows learn of earlier ones.
class Mixer : public Block {
 public:
  // Keeps what later rows need of `Parts::normed`, and computes no output.
  virtual void remember(Device& device) const = 0;
  // False if it reads what another layer has kept, and keeps nothing.
  [[nodiscard]] virtual bool remembers() const { return true; }
};

// Floats become a matmul's input as they are. `ones` is a vector of their width.
inline void pass_to(Device& device, Floats& values, const Floats& ones, Operand& output) {
  device.norm({.residual = values, .delta = nullptr, .gain = ones, .epsilon = 0, .output = output, .divides = false});
}

inline Activation read_activation(const Field& spec) {
  return spec.present() && spec.choice({"silu", "gelu"}) == 1 ? Activation::kGelu : Activation::kSilu;
}

std::unique_ptr<Mixer> make_attention(const Field& spec, Parts& parts);
std::unique_ptr<Mixer> make_delta_net(const Field& spec, Parts& parts);
std::unique_ptr<Block> make_dense(const Field& spec, Parts& parts);
std::unique_ptr<Block> make_experts(const Field& spec, Parts& parts);
std::unique_ptr<Block> make_layer_input(const Field& spec, int layer, Parts& parts);
// A block whose result is that of `inner` behind a norm.
std::unique_ptr<Block> make_post_normed(std::unique_ptr<Block> inner, const Field& norm, Parts& parts);
// A block that runs `inner` behind a convolution of its input, and before one of its result.
// `norm` is that of `Parts::normed`.
std::unique_ptr<Block> make_convolved(std::unique_ptr<Block> inner, const Field& spec, const Norm& norm, Parts& parts);
std::unique_ptr<Mixer> make_convolved(std::unique_ptr<Mixer> inner, const Field& spec, const Norm& norm, Parts& parts);
// A block that adds the result of `inner` to its output, for all feed-forward blocks of a layer but the first.
std::unique_ptr<Block> make_added(std::unique_ptr<Block> inner, const Field& spec, Parts& parts);

}  // namespace rekindle
