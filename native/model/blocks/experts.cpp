#include "model/blocks/block.h"

namespace rekindle {
namespace {

ExpertShape read_shape(const Field& spec, int width) {
  Routing routing{spec["experts"].integer(1, kMaxExperts)};
  routing.used = spec["used"].integer(1, routing.experts);
  spec["softmaxOverAll"].read(routing.softmax_over_all);
  if (const Field clamp = spec["clamp"]; clamp.present())
    routing.clamp = {clamp["limit"].as<float>(), clamp["sharpness"].as<float>()};
  routing.activation = read_activation(spec["activation"]);
  spec["activation"].require(routing.clamp.limit == 0 || routing.activation == Activation::kSilu, "silu with a clamp");
  const int expert_width = spec["width"].integer(1, kMaxWidth);
  spec["width"].require(width % 32 == 0 && expert_width % 32 == 0, "a multiple of 32, as must the model's");
  return {routing, width, expert_width};
}

// Gated feed-forward networks, of which a router chooses a few for each row.
class Experts final : public Block {
 public:
  Experts(const Field& spec, Parts& parts)
      : residual_(parts.residual),
        router_norm_(parts.weights.norm(spec["routerNorm"], parts.width)),
        input_norm_(parts.weights.norm(spec["inputNorm"], parts.width)),
        routed_(router_norm_ ? parts.scratch.input("normed for a router", parts.width) : parts.normed),
        input_(input_norm_ ? parts.scratch.input("normed for experts", parts.width) : parts.normed),
        scratch_(parts.scratch.experts(read_shape(spec, parts.width))) {
    const int experts = scratch_.shape.routing.experts;
    router_ = parts.weights.linear(spec["router"], experts, routed_);
    weights_ = parts.weights.feed_forward(spec, scratch_.input, scratch_.gated, &scratch_.shape.routing);
    scales_ = parts.weights.vector(spec["scales"], experts);
    // The sorted rows are copies of the normed ones, in the same forms.
    input_.readers.insert(scratch_.input.readers.begin(), scratch_.input.readers.end());
    scores_ = parts.scratch.floats("scores", experts);
  }

  void run(Device& device, Floats& output) const override {
    normalize(device, router_norm_, routed_);
    normalize(device, input_norm_, input_);
    device.matmul({std::array{router_.get()}, *routed_.operand, *scores_});
    const auto& [gate, up, down, cache] = weights_;
    device.experts({*scores_, *input_.operand, gate.get(), up.get(), down.get(), *scratch_.space, output, scales_.get(),
                    cache.get()});
  }

 private:
  void normalize(Device& device, const Norm& norm, const Input& output) const {
    if (norm) device.norm({*residual_, nullptr, *norm.weight, norm.epsilon, *output.operand});
  }

  const Later<Floats> residual_;
  const Norm router_norm_, input_norm_;
  Input &routed_, &input_;
  Scratch::Experts& scratch_;
  Linear router_;
  FeedForward weights_;
  Later<Floats> scales_, scores_;
};

}  // namespace

std::unique_ptr<Block> make_experts(const Field& spec, Parts& parts) { return std::make_unique<Experts>(spec, parts); }

}  // namespace rekindle
