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
  void add_delta(const Norm& post_norm, float scale) {
    has_delta_ = true, post_norm_ = post_norm, scale_ = scale, sum_scale_ = 1;
  }
  // After an `add_delta`: the sum is multiplied.
  void scale_sum(float scale) { sum_scale_ = scale; }

  // With kScored the stream ends.
  void normalize(const Norm& norm, const Input& output, RowSet rows = RowSet::kAll) { read(norm, output, rows, true); }
  // Without a norm.
  void pass_to(Later<Floats> ones, const Input& output) { read({ones}, output, RowSet::kAll, false); }

  // Copies the stream into some columns of `output`, after an `add_delta`.
  void copy_to(Floats& output, int first_column) {
    if (const Norm post_norm = std::exchange(post_norm_, {}))
      device_.normalize(delta_, *post_norm.weight, post_norm.epsilon);
    device_.tap({residual_, delta_, output, first_column, scale_, sum_scale_});
  }
  // The same for all columns, behind a norm.
  void normalize_to(const Norm& norm, Floats& output) {
    copy_to(output, 0);
    device_.normalize(output, *norm.weight, norm.epsilon);
  }

 private:
  void read(const Norm& norm, const Input& output, RowSet rows, bool divides) {
    const Floats* delta = std::exchange(has_delta_, false) ? &delta_ : nullptr;
    const NormOp op{residual_, delta, *norm.weight, norm.epsilon, *output.operand, rows, scale_, sum_scale_, divides};
    const Norm post_norm = std::exchange(post_norm_, {});
    post_norm ? device_.normalize_and_norm(delta_, *post_norm.weight, post_norm.epsilon, op) : device_.norm(op);
  }

  Device& device_;
  Floats& residual_;
  Floats& delta_;
  bool has_delta_ = false;
  Norm post_norm_;
  float scale_ = 1, sum_scale_ = 1;
};

}  // namespace rekindle
