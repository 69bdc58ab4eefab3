// Models of any shape with seeded weights, and a way to run requests on an engine.
#pragma once
#include <map>
#include <string>

#include "engine/runtime.h"

namespace rekindle::test {

// What Gemma 4 adds. The last layer of each period is global, with heads of twice the size.
struct GlobalLayers {
  int kv_heads;
  bool keys_as_values = false;
  int shared_layers = 0;  // the last ones, which read the KV of earlier ones
  int input_width = 0;    // of each layer's own input
  int dense_width = 0;    // of the block beside the experts
  bool doubles_shared_ffn = false;
};

struct ModelShape {
  int layers, width, ffn, heads, kv_heads, head_size, vocabulary, context;
  int window = 0;  // of all layers but the last of each `period`
  bool biases = false;
  bool head_norms = false;
  bool tied = false;
  int period = 2;
  bool gated = false;  // with the rest of what Muse Glimmer adds
  bool sinks = false;
  std::optional<Routing> routing{};  // `ffn` is then the width of one expert
  bool hollow = false;               // its matrices have no values, which is for dry runs
  // The mixer of all layers but the last of each `period`, with the rest of what Qwen3.5 adds.
  std::optional<DeltaShape> delta{};
  std::optional<GlobalLayers> global{};
};

inline constexpr ModelShape kTinyShape{2, 256, 512, 4, 2, 64, 320, 1024};

// tiny, smol-135m, smol-360m, smol-1.7b, llama-8b, muse-glimmer-30b, qwen3-coder-30b, gpt-oss-20b, gpt-oss-120b,
// qwen3.5-4b, qwen3.5-27b, qwen3.5-35b, gemma4-e2b, gemma4-e4b, gemma4-12b, gemma4-26b or gemma4-31b.
ModelShape shape_named(const std::string& name);

// `weights` is a type's name, Q4_K_M for that mix of Q4_K and Q6_K, or MXFP4_MOE for MXFP4 experts and Q8_0.
Value random_model(const ModelShape& shape, const std::string& weights);

// A DFlash draft whose layers have this shape, and which drafts all but one row of its block.
Value random_dflash(Value target, ModelShape shape, const std::string& weights, const std::vector<int>& taps,
                    int block_length);
// An MTP head for a hybrid of this shape.
Value random_mtp(Value target, ModelShape shape, const std::string& weights);
// A draft that is a language model of its own.
inline Value as_draft(const Value& spec) { return {{"network", spec}}; }

inline int vocabulary_of(const Value& spec) { return spec.find("embedding")->get_if<MatrixSource>()->rows; }
inline Value& layer_of(Value& spec, int index) { return spec["layers"].get<Value::List>().at(index); }
inline Value& feed_forward_of(Value& spec, int layer) {
  return layer_of(spec, layer)["feedForward"].get<Value::List>().at(0);
}
// Of a linear or a norm.
inline MatrixSource& tensor_of(Value& part, const char* name = "weight") { return part[name].get<MatrixSource>(); }

inline bool is_gpu(const Device& device) { return device.description().starts_with("cuda"); }

std::vector<Token> random_tokens(int count, int vocabulary, uint64_t seed);

struct Outcome {
  std::vector<OutputToken> tokens;
  FinishEvent end;

  [[nodiscard]] std::vector<Token> ids() const;
};

// Adds the engine's tokens and ends to `outcomes`, and returns its requests for masks.
std::vector<MaskEvent> collect(Engine& engine, std::map<RequestId, Outcome>& outcomes);

// Submits them together, with their indices as ids, and steps until nothing is left to do.
std::vector<Outcome> run_all(Engine& engine, std::vector<Request> requests);

}  // namespace rekindle::test
