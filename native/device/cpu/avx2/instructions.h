// What the kernels need of 256-bit x86 vectors, with or without AVX-VNNI.
#pragma once

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
#include "device/cpu/x86/common.h"

SIMD_INLINE Reals fma(Reals a, Reals b, Reals c) { return _mm256_fmadd_ps(a, b, c); }

SIMD_INLINE Reals load_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
SIMD_INLINE Ints load_shorts(const void* from) { return (Ints)_mm256_cvtepu16_epi32(load<__m128i>(from)); }
SIMD_INLINE Ints load_bytes(const void* from) {
  return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
}
SIMD_INLINE Ints load_codes(const int8_t* from) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
}
SIMD_INLINE void store_halves(void* to, Reals values) { store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

SIMD_INLINE __m128i narrowed(Ints values) {
  return _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
}
SIMD_INLINE void store_codes(int8_t* to, Ints values) {
  store(to, _mm_cvtsi128_si64(_mm_packs_epi16(narrowed(values), _mm_setzero_si128())));
}
// Each four in the order 0, 2, 1, 3, which is how a word of weights splits into its even and odd bytes.
SIMD_INLINE void store_codes(int16_t* to, Ints values) {
  store(to, narrowed((Ints)_mm256_shuffle_epi32((__m256i)values, 0xd8)));
}

// Each byte picks one of 16.
SIMD_INLINE Ints look_up(const void* table, Ints indices) {
  return (Ints)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), (__m256i)indices);
}

// Unsigned times signed bytes, added in pairs. It saturates.
SIMD_INLINE Shorts multiply_bytes(Ints a, Ints b) { return (Shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b); }
SIMD_INLINE Ints multiply_shorts(Ints a, Ints b) { return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
SIMD_INLINE Ints add_short_dot(Ints sums, Ints a, Ints b) { return sums + multiply_shorts(a, b); }

// Lanes that lie kDistance apart change places.
template <int kDistance>
SIMD_INLINE Reals swap_lanes(Reals values) {
  if constexpr (kDistance == 4) return _mm256_permute2f128_ps(values, values, 1);
  return _mm256_shuffle_ps(values, values, kDistance == 2 ? 0x4e : 0xb1);
}

// Stops the compiler from turning a running sum into a tree, which would not fit in the registers, and from moving
// prefetches past it.
template <class Vector>
SIMD_INLINE void keep_in_register(Vector& sum) {
  asm volatile("" : "+x"(sum));
}
