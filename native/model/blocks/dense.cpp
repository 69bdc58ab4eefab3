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
        weights_(parts.weights.feed_forward(spec, parts.normed, gated_, nullptr)),
        gate_up_(parts.scratch.floats("gate and up", 2 * gated_.width)) {}

  void run(Device& device, Floats& output) const override {
    device.matmul({std::array{weights_.gate.get(), weights_.up.get()}, *normed_.operand, *gate_up_});
    device.glu(*gate_up_, activation_, *gated_.operand);
    device.matmul({std::array{weights_.down.get()}, *gated_.operand, output});
  }

 private:
  const Input& normed_;
  const Activation activation_;
  Input& gated_;
  const FeedForward weights_;
  const Later<Floats> gate_up_;
};

}  // namespace

std::unique_ptr<Block> make_dense(const Field& spec, Parts& parts) { return std::make_unique<Dense>(spec, parts); }

}  // namespace rekindle
