#include "model/blocks/block.h"

namespace rekindle {
namespace {

// Brings a layer's own input into the stream, through a gate that the stream opens.
class LayerInput final : public Block {
 public:
  LayerInput(const Field& spec, int layer, const LayerInputs& inputs, Parts& parts)
      : inputs_(inputs),
        layer_(layer),
        stream_(parts.normed),
        gated_(parts.scratch.input("gated", inputs.width)),
        gate_(parts.weights.linear(spec["gate"], inputs.width, parts.normed)),
        output_(parts.weights.linear(spec["output"], parts.width, gated_)),
        gates_(parts.scratch.floats("gates of a layer's input", inputs.width)) {}

  void run(Device& device, Floats& output) const override {
    device.matmul({std::array{gate_.get()}, *stream_.operand, *gates_});
    inputs_.gate(device, layer_, *gates_, *gated_.operand);
    device.matmul({std::array{output_.get()}, *gated_.operand, output});
  }

 private:
  const LayerInputs& inputs_;
  const int layer_;
  const Input& stream_;
  Input& gated_;
  const Linear gate_, output_;
  const Later<Floats> gates_;
};

}  // namespace

std::unique_ptr<Block> make_layer_input(const Field& spec, int layer, Parts& parts) {
  spec.require(parts.layer_inputs.has_value(), "in a network with layerInputs");
  return std::make_unique<LayerInput>(spec, layer, parts.layer_inputs.value(), parts);
}

}  // namespace rekindle
