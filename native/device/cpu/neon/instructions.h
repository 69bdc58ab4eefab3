// What the kernels need of NEON with its dot products. avx2/instructions.h and x86/common.h explain each name.
#pragma once

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
inline constexpr bool kHasByteDot = true, kSignedCodes = true, kHasByteShifts = true, kDotsByLane = true;
#include "device/cpu/simd/vectors.h"

template <Cache kCache>
SIMD_INLINE void prefetch_line(const std::byte* line) {
  if constexpr (kCache == Cache::kFirst) {
    asm volatile("prfm pldl1keep, [%0]" ::"r"(line));
  } else {
    asm volatile("prfm pldl2keep, [%0]" ::"r"(line));
  }
}

constexpr bool prefers_first_cache() { return false; }
constexpr bool unpacks_beside_products() { return false; }

SIMD_INLINE Reals fma(Reals a, Reals b, Reals c) { return vfmaq_f32(c, a, b); }

SIMD_INLINE Reals load_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
SIMD_INLINE Ints load_shorts(const void* from) { return (Ints)vmovl_u16(load<uint16x4_t>(from)); }
SIMD_INLINE Ints load_bytes(const void* from) {
  return (Ints)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_s32(load<int32_t>(from)))));
}
SIMD_INLINE Ints load_codes(const int8_t* from) {
  return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(load<int32_t>(from)))));
}
SIMD_INLINE void store_halves(void* to, Reals values) { store(to, vcvt_f16_f32(values)); }
SIMD_INLINE void store_codes(int8_t* to, Ints values) {
  const int16x4_t shorts = vqmovn_s32(values);
  store(to, vget_lane_s32((int32x2_t)vqmovn_s16(vcombine_s16(shorts, shorts)), 0));
}

SIMD_INLINE Ints look_up(const void* table, Ints indices) {
  return (Ints)vqtbl1q_u8(load<uint8x16_t>(table), (uint8x16_t)indices);
}

// sums += four products of signed bytes.
SIMD_INLINE Ints add_byte_dot(Ints sums, Ints a, Ints b) { return vdotq_s32(sums, (int8x16_t)a, (int8x16_t)b); }
SIMD_INLINE Ints add_short_dot(Ints sums, Ints a, Ints b) {
  return vmlal_s16(vmlal_s16(sums, vmovn_s32(a), vmovn_s32(b)), vshrn_n_s32(a, 16), vshrn_n_s32(b, 16));
}
SIMD_INLINE Ints multiply_shorts(Ints a, Ints b) { return add_short_dot(Ints{}, a, b); }

template <int kDistance>
SIMD_INLINE Reals swap_lanes(Reals values) {
  return kDistance == 2 ? vextq_f32(values, values, 2) : vrev64q_f32(values);
}

template <class Vector>
SIMD_INLINE void keep_in_register(Vector& sum) {
  asm volatile("" : "+w"(sum));
}
