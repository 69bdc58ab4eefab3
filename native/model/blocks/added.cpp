#include "model/blocks/block.h"

namespace rekindle {
namespace {

// A feed-forward block whose result is added to that of an earlier one, such as a shared expert beside routed ones.
class Added final : public Block {
 public:
  Added(std::unique_ptr<Block> inner, const Field& spec, Parts& parts)
      : inner_(std::move(inner)), normed_(parts.normed), values_(parts.scratch.floats("added", parts.width)) {
    if (!spec["outputGate"].present()) return;
    gate_ = parts.weights.linear(spec["outputGate"], 1, parts.normed);
    gates_ = parts.scratch.floats("output gate", 1);
  }

  void run(Device& device, Floats& output) const override {
    inner_->run(device, *values_);
    if (gate_) device.matmul({std::array{gate_.get()}, *normed_.operand, *gates_});
    device.add({output, *values_, gates_.get()});
  }

 private:
  const std::unique_ptr<Block> inner_;
  const Input& normed_;
  Later<Floats> values_, gates_;
  Linear gate_;
};

}  // namespace

std::unique_ptr<Block> make_added(std::unique_ptr<Block> inner, const Field& spec, Parts& parts) {
  return std::make_unique<Added>(std::move(inner), spec, parts);
}

}  // namespace rekindle
