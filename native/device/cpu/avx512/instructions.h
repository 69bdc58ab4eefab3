// What the kernels need of AVX-512 with VNNI. The 256-bit file explains each function.
#pragma once

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
inline constexpr bool kHasByteDot = true;
#include "device/cpu/x86/common.h"

SIMD_INLINE Reals fma(Reals a, Reals b, Reals c) { return _mm512_fmadd_ps(a, b, c); }

SIMD_INLINE Reals load_halves(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
SIMD_INLINE Ints load_shorts(const void* from) { return (Ints)_mm512_cvtepu16_epi32(load<__m256i>(from)); }
SIMD_INLINE Ints load_bytes(const void* from) { return (Ints)_mm512_cvtepu8_epi32(load<__m128i>(from)); }
SIMD_INLINE Ints load_codes(const int8_t* from) { return (Ints)_mm512_cvtepi8_epi32(load<__m128i>(from)); }
SIMD_INLINE void store_halves(void* to, Reals values) { store(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
SIMD_INLINE void store_codes(int8_t* to, Ints values) { store(to, _mm512_cvtsepi32_epi8((__m512i)values)); }

SIMD_INLINE Ints look_up(const void* table, Ints indices) {
  return (Ints)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), (__m512i)indices);
}

// sums += four products of unsigned and signed bytes.
SIMD_INLINE Ints add_byte_dot(Ints sums, Ints a, Ints b) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}
SIMD_INLINE Ints multiply_shorts(Ints a, Ints b) { return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
SIMD_INLINE Ints add_short_dot(Ints sums, Ints a, Ints b) {
  return (Ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

template <int kDistance>
SIMD_INLINE Reals swap_lanes(Reals values) {
  if constexpr (kDistance >= 4) return _mm512_shuffle_f32x4(values, values, kDistance == 8 ? 0x4e : 0xb1);
  return _mm512_shuffle_ps(values, values, kDistance == 2 ? 0x4e : 0xb1);
}

template <class Vector>
SIMD_INLINE void keep_in_register(Vector& sum) {
  asm volatile("" : "+v"(sum));
}
