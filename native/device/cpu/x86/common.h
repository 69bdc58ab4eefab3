// What the x86 instruction sets have in common. neon/instructions.h has Arm's answer to each.
#pragma once
#include "device/cpu/simd/vectors.h"

// Whether byte products take signed weights, and not unsigned ones.
inline constexpr bool kSignedCodes = false;
// Whether a shift can keep within each byte.
inline constexpr bool kHasByteShifts = false;
// Whether byte products pick their inputs from a vector, in the set's own add_lane_dots, and need no broadcast.
inline constexpr bool kDotsByLane = false;

// Unlike the builtin, these instructions stay where they are written.
template <Cache kCache>
SIMD_INLINE void prefetch_line(const std::byte* line) {
  if constexpr (kCache == Cache::kFirst) {
    asm volatile("prefetcht0 %0" ::"m"(*line));
  } else {
    asm volatile("prefetcht1 %0" ::"m"(*line));
  }
}

SIMD_INLINE bool is_zen5_or_later() { return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect"); }

// On AMD's older cores only the second level has room for enough misses. Others read faster into the first.
SIMD_INLINE bool prefers_first_cache() { return __builtin_cpu_is("intel") || is_zen5_or_later(); }

// Zen 5 shifts and masks in pipes that products leave idle, so unpacking once for all tokens saves little.
SIMD_INLINE bool unpacks_beside_products() { return is_zen5_or_later(); }
