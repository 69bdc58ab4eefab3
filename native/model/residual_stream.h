// The residual stream during one pass. What a block adds waits for the next norm, which does both in one operation.
#pragma once
#include <utility>

#include "model/parts/weights.h"

namespace rekindle {

class ResidualStream {
 public:
  ResidualStream(Device& device, Floats& residual, Floats& delta)
      : device_(device), residual_(residual), delta_(delta) {}

  // Where a block writes its output, after a `normalize`.
  [[nodiscard]] Floats& delta() const { return delta_; }
  // The delta joins the stream, through this norm if there is one, and then times `scale`.
  void add_delta(const Norm& post_norm, float scale) { has_delta_ = true, post_norm_ = post_norm, scale_ = scale; }

  // With kScored the stream ends.
  void normalize(const Norm& norm, const Input& output, RowSet rows = RowSet::kAll) {
    const Floats* delta = std::exchange(has_delta_, false) ? &delta_ : nullptr;
    const NormOp op{residual_, delta, *norm.weight, norm.epsilon, *output.operand, rows, scale_};
    const Norm post_norm = std::exchange(post_norm_, {});
    post_norm ? device_.normalize_and_norm(delta_, *post_norm.weight, post_norm.epsilon, op) : device_.norm(op);
  }

  // Copies the stream into some columns of `output`, after an `add_delta`.
  void copy_to(Floats& output, int first_column) {
    if (const Norm post_norm = std::exchange(post_norm_, {}))
      device_.normalize(delta_, *post_norm.weight, post_norm.epsilon);
    device_.tap({residual_, delta_, output, first_column, scale_});
  }

 private:
  Device& device_;
  Floats& residual_;
  Floats& delta_;
  bool has_delta_ = false;
  Norm post_norm_;
  float scale_ = 1;
};

}  // namespace rekindle
