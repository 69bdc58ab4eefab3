#include "model/blocks/block.h"

namespace rekindle {
namespace {

// A gated feed-forward network.
class Dense final : public Block {
 public:
  Dense(const Field& spec, Parts& parts)
      : normed_(parts.normed),
        activation_(read_activation(spec["activation"])),
        gated_(parts.scratch.input("gated", spec["width"].integer(1, kMaxWidth))),
        gate_(parts.weights.linear(spec["gate"], gated_.width, parts.normed)),
        up_(parts.weights.linear(spec["up"], gated_.width, parts.normed)),
        down_(parts.weights.linear(spec["down"], parts.width, gated_)),
        gate_up_(parts.scratch.floats("gate and up", 2 * gated_.width)) {}

  void run(Device& device, Floats& output) const override {
    device.matmul({std::array{gate_.get(), up_.get()}, *normed_.operand, *gate_up_});
    device.glu(*gate_up_, activation_, *gated_.operand);
    device.matmul({std::array{down_.get()}, *gated_.operand, output});
  }

 private:
  const Input& normed_;
  const Activation activation_;
  Input& gated_;
  const Linear gate_, up_, down_;
  const Later<Floats> gate_up_;
};

}  // namespace

std::unique_ptr<Block> make_dense(const Field& spec, Parts& parts) { return std::make_unique<Dense>(spec, parts); }

}  // namespace rekindle
