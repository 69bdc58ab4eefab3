#include "model/layer.h"

namespace rekindle {
namespace {

std::unique_ptr<Mixer> make_mixer(const Field& spec, Parts& parts) {
  return std::array{make_attention, make_delta_net}[spec["kind"].choice({"attention", "deltaNet"})](spec, parts);
}

std::unique_ptr<Block> make_feed_forward(const Field& spec, Parts& parts) {
  return std::array{make_dense, make_experts}[spec["kind"].choice({"dense", "experts"})](spec, parts);
}

}  // namespace

Norm required_norm(const Field& spec, Parts& parts) {
  spec.require(spec.present(), "a norm");
  return parts.weights.norm(spec, parts.width);
}

Layer::Layer(const Field& spec, int index, Parts& parts)
    : normed_(parts.normed),
      ones_(parts.ones),
      residual_scale_(spec["residualScale"].value_or(1.F)),
      output_scale_(spec["outputScale"].value_or(1.F)),
      mixer_norm_(required_norm(spec["mixerNorm"], parts)),
      mixer_post_norm_(parts.weights.norm(spec["mixerPostNorm"], parts.width)),
      ffn_norm_(required_norm(spec["ffnNorm"], parts)),
      ffn_post_norm_(parts.weights.norm(spec["ffnPostNorm"], parts.width)),
      mixer_(make_mixer(spec["mixer"], parts)) {
  for (const Field& field : spec["feedForward"].items()) {
    std::unique_ptr<Block> block = make_feed_forward(field, parts);
    if (field["postNorm"].present()) block = make_post_normed(std::move(block), field["postNorm"], parts);
    feed_forward_.push_back(feed_forward_.empty() ? std::move(block) : make_added(std::move(block), field, parts));
  }
  spec["feedForward"].require(!feed_forward_.empty(), "one or more blocks");
  if (const Field convolution = spec["mixerConvolution"]; convolution.present())
    mixer_ = make_convolved(std::move(mixer_), convolution, mixer_norm_, parts);
  if (const Field convolution = spec["ffnConvolution"]; convolution.present()) {
    convolution.require(feed_forward_.size() == 1, "around a single block");
    feed_forward_.front() = make_convolved(std::move(feed_forward_.front()), convolution, ffn_norm_, parts);
  }
  if (const Field input = spec["input"]; input.present()) {
    input_ = make_layer_input(input, index, parts);
    input_post_norm_ = parts.weights.norm(input["postNorm"], parts.width);
  }
}

void Layer::run(Device& device, ResidualStream& stream) const {
  stream.normalize(mixer_norm_, normed_);
  mixer_->run(device, stream.delta());
  stream.add_delta(mixer_post_norm_, residual_scale_);

  stream.normalize(ffn_norm_, normed_);
  for (const auto& block : feed_forward_) block->run(device, stream.delta());
  stream.add_delta(ffn_post_norm_, residual_scale_);

  if (input_) {
    stream.pass_to(ones_, normed_);
    input_->run(device, stream.delta());
    stream.add_delta(input_post_norm_, residual_scale_);
  }
  stream.scale_sum(output_scale_);
}

void Layer::remember(Device& device, ResidualStream& stream) const {
  stream.normalize(mixer_norm_, normed_);
  mixer_->remember(device);
}

}  // namespace rekindle
