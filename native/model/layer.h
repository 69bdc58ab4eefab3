// A mixer and then feed-forward blocks, each behind a norm of the residual stream.
#pragma once
#include "model/blocks/block.h"
#include "model/residual_stream.h"

namespace rekindle {

class Layer {
 public:
  Layer(const Field& spec, int index, Parts& parts);

  void run(Device& device, ResidualStream& stream) const;
  // Only what later rows need of this layer.
  void remember(Device& device, ResidualStream& stream) const;
  [[nodiscard]] const Mixer& mixer() const { return *mixer_; }

 private:
  const Input& normed_;
  Later<Floats> ones_;
  float residual_scale_, output_scale_;
  Norm mixer_norm_, mixer_post_norm_, ffn_norm_, ffn_post_norm_, input_post_norm_;
  std::unique_ptr<Mixer> mixer_;
  std::vector<std::unique_ptr<Block>> feed_forward_;
  std::unique_ptr<Block> input_;  // may be null
};

// Unlike `Weights::norm`, it refuses a spec that has none.
Norm required_norm(const Field& spec, Parts& parts);

}  // namespace rekindle
