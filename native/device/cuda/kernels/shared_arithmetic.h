// What the card and its twin on the CPU both compute. Every step is plain IEEE arithmetic, so they get the same bits.
#pragma once
#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#include "device/resources.h"

namespace rekindle::cuda {

// The tiles of a row add up in order within this many groups, and then the groups do.
inline constexpr int kGroups = 8;
__host__ __device__ __forceinline__ int group_start(int group, int tiles) { return group * tiles / kGroups; }

// Adding it to a float leaves the nearest integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

// A card's expf is an approximation in hardware, which no CPU can repeat. Beyond 2^100 and 2^-100 this gives infinity
// and 0, which keeps subnormal numbers out of what follows.
__host__ __device__ __forceinline__ float exponential(float x) {
  const float exponent = x * 1.44269504F, rounded = exponent + kRounder, fraction = exponent - (rounded - kRounder);
  float power = fmaf(0.00015353F, fraction, 0.00133989F);
  power = fmaf(fmaf(power, fraction, 0.00961844F), fraction, 0.05550332F);
  power = fmaf(fmaf(power, fraction, 0.24022648F), fraction, 0.69314718F);
  power = fmaf(power, fraction, 1.F);
  uint32_t bits = 0, whole = 0;
  memcpy(&bits, &power, sizeof bits), memcpy(&whole, &rounded, sizeof whole);
  bits += whole << 23;
  memcpy(&power, &bits, sizeof bits);
  return exponent < -100 ? 0 : (exponent > 100 ? INFINITY : power);
}

// Unlike fminf, it keeps a NaN.
__host__ __device__ __forceinline__ float at_most(float value, float limit) { return value > limit ? limit : value; }

__host__ __device__ __forceinline__ float glu(float gate, float up, Activation activation, SwigluClamp clamp) {
  if (const float limit = clamp.limit; limit > 0)
    gate = at_most(gate, limit), up = 1 - at_most(-at_most(up, limit), limit);
  const float sharpness = activation == Activation::kGelu ? kGeluLinear + kGeluCubic * gate * gate : clamp.sharpness;
  return up * (gate / (1 + exponential(-sharpness * gate)));
}

// What turns a block's values into codes. It is 0 where a product could be infinite, since a card and a CPU convert
// those to different integers. A peak that is infinite or NaN still reaches the results, through the block's scale.
__host__ __device__ __forceinline__ float inverse_of_peak(float peak) {
  return peak > 1e-30F && peak < INFINITY ? 127 / peak : 0;
}

}  // namespace rekindle::cuda
