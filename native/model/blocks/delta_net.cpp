#include <cmath>

#include "model/blocks/block.h"

namespace rekindle {
namespace {

DeltaShape read_shape(const Field& spec) {
  const DeltaShape shape{spec["keyHeads"].integer(1, 256), spec["valueHeads"].integer(1, 256),
                         spec["keySize"].integer(1, 1024), spec["valueSize"].integer(1, 1024),
                         spec["keysTakeTurns"].value_or(false)};
  spec["keyHeads"].require(shape.value_heads % shape.key_heads == 0, "a divisor of the value heads");
  return shape;
}

class DeltaNet final : public Mixer {
 public:
  DeltaNet(const Field& spec, Parts& parts)
      : parts_(parts),
        shape_(read_shape(spec)),
        layer_(parts.states.add(spec, shape_)),
        gated_(parts.scratch.input("attended", shape_.values())),
        projected_(parts.scratch.floats("projected", shape_.projected_width())),
        mixed_(parts.scratch.floats("mixed", shape_.mixed_width())),
        results_(parts.scratch.floats("recurred", shape_.values())) {
    Weights& weights = parts.weights;
    qkv_ = weights.linear(spec["qkv"], shape_.channels(), parts.normed);
    gate_ = weights.linear(spec["gate"], shape_.values(), parts.normed);
    beta_ = weights.linear(spec["beta"], shape_.value_heads, parts.normed);
    alpha_ = weights.linear(spec["alpha"], shape_.value_heads, parts.normed);
    output_ = weights.linear(spec["output"], parts.width, gated_);
    const std::vector<Field> taps = spec["taps"].items();
    spec["taps"].require(taps.size() == kConvTaps, "four vectors");
    for (int tap = 0; tap < kConvTaps; tap++) taps_[tap] = weights.vector(taps[tap], shape_.channels());
    decay_ = spec["logDecay"].present()
                 ? weights.mapped_vector(spec["logDecay"], shape_.value_heads, [](float x) { return -std::exp(x); })
                 : weights.vector(spec["decay"], shape_.value_heads);
    decay_bias_ = weights.vector(spec["decayBias"], shape_.value_heads);
    norm_ = weights.norm(spec["norm"], shape_.value_size);
    spec.require(decay_ && decay_bias_ && norm_ && std::ranges::all_of(taps, &Field::present),
                 "a DeltaNet with its taps, decay, decayBias and norm");
  }

  void run(Device& device, Floats& output) const override {
    remember(device);
    device.matmul({std::array{output_.get()}, *gated_.operand, output});
  }

  void remember(Device& device) const override {
    device.matmul(
        {std::array{qkv_.get(), gate_.get(), beta_.get(), alpha_.get()}, *parts_.normed.operand, *projected_});
    const std::array<const Floats*, kConvTaps> taps{taps_[0].get(), taps_[1].get(), taps_[2].get(), taps_[3].get()};
    device.delta_net({*projected_, parts_.states.store_of(layer_), layer_, taps, *decay_, *decay_bias_, *norm_.weight,
                      norm_.epsilon, *mixed_, *results_, *gated_.operand});
  }

 private:
  const Parts& parts_;
  const DeltaShape shape_;
  const int layer_;
  Input& gated_;
  const Later<Floats> projected_, mixed_, results_;
  Linear qkv_, gate_, beta_, alpha_, output_;
  std::array<Later<Floats>, kConvTaps> taps_;
  Later<Floats> decay_, decay_bias_;
  Norm norm_;
};

}  // namespace

std::unique_ptr<Mixer> make_delta_net(const Field& spec, Parts& parts) {
  return std::make_unique<DeltaNet>(spec, parts);
}

}  // namespace rekindle
