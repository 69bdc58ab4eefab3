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

// sums += four products of unsigned and signed bytes. Around the intrinsics of such sums, GCC copies registers.
SIMD_INLINE Ints add_byte_dot(Ints sums, Ints a, Ints b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
// The same with one word in memory for all lanes.
SIMD_INLINE Ints add_word_dot(Ints sums, Ints a, const int8_t* word) {
  asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(a), "m"(*reinterpret_cast<const std::byte(*)[4]>(word)));
  return sums;
}
SIMD_INLINE Ints multiply_shorts(Ints a, Ints b) { return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
SIMD_INLINE Ints add_short_dot(Ints sums, Ints a, Ints b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

// The rest serve short_attention.h.
SIMD_INLINE Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
// The even or the odd words of two vectors.
template <int kFirst>
SIMD_INLINE Ints every_other_word(Ints a, Ints b) {
  return (Ints)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(2 * lane_numbers() + kFirst), (__m512i)b);
}
// The low half of each word of two vectors.
SIMD_INLINE Shorts low_shorts(Ints a, Ints b) {
  return (Shorts)_mm512_permutex2var_epi16((__m512i)a, (__m512i)(0x40004 * lane_numbers() + 0x20000), (__m512i)b);
}
// The same halves, with those of a lane side by side.
SIMD_INLINE Ints paired_shorts(Ints a, Ints b) {
  return (Ints)_mm512_permutex2var_epi16((__m512i)a, (__m512i)(0x20002 * lane_numbers() + 0x200000), (__m512i)b);
}
SIMD_INLINE Reals halves_in_words(Ints words) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words)); }
SIMD_INLINE Ints strided_shorts(const uint16_t* from, int stride) {
  Ints shorts;
  UNROLLED for (int lane = 0; lane < kLanes; lane++) shorts[lane] = from[lane * stride];
  return shorts;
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
