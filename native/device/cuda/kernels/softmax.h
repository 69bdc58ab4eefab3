// The one way in which chunks of attention merge, inside a block or across blocks.
#pragma once
#include "device/cuda/kernels/instructions.h"

namespace rekindle::cuda {

inline constexpr float kMasked = -1e30F;

// The running softmax of one query. Merging a wholly masked chunk changes no bit.
struct Softmax {
  float peak = kMasked, weight = 0, keep = 0, take = 0;

  DEVICE_INLINE void merge(float chunk_peak, float chunk_weight) {
    const float joint = fmaxf(peak, chunk_peak);
    keep = exp2f(peak - joint), take = exp2f(chunk_peak - joint);
    peak = joint, weight = blend(weight, chunk_weight);
  }
  DEVICE_INLINE float blend(float old_value, float chunk_value) const {
    return fmaf(old_value, keep, chunk_value * take);
  }
};

}  // namespace rekindle::cuda
