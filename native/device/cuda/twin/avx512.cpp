// The twin's kernels for AVX-512 with VNNI. portable.cpp says what each function does.
#if defined(__x86_64__)
#include "device/cuda/twin/prelude.h"

#include <immintrin.h>

REKINDLE_TARGET_BEGIN("avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512dq,avx512vnni")
namespace rekindle::cuda::avx512 {
#include "device/cpu/avx512/instructions.h"

// The quarters of a vector of codes have rows 0 to 3 of lane t, those of lane t + 1, and then rows 4 to 7 of each.
inline constexpr int kCardLanes = 2;
inline constexpr int kStreams = 1;
inline constexpr Cache kPrefetchCache = Cache::kFirst;

SIMD_INLINE Ints rows_of_part(int /*part*/, int lane, Ints upper, Ints lower) {
  const auto a = (__m512i)upper, b = (__m512i)lower;
  return (Ints)(lane == 0 ? _mm512_shuffle_i32x4(a, b, 0x88) : _mm512_shuffle_i32x4(a, b, 0xdd));
}

SIMD_INLINE Ints eight_words(const uint32_t* words) {
  const __m512i both = _mm512_castsi256_si512(load<__m256i>(words));
  return (Ints)_mm512_shuffle_i32x4(both, both, 0x50);
}

SIMD_INLINE Reals high_halves(Ints words) {
  return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)shift_right(words, 16)));
}

SIMD_INLINE void words_of_lanes(const uint4 (&lanes)[32], int t, Ints (&words)[4]) {
  __m512i rows[4];
  UNROLLED for (int g = 0; g < 4; g++) {
    const uint4* two = lanes + 4 * g + t;
    rows[g] = _mm512_inserti64x4(_mm512_castsi256_si512(load<__m256i>(two)), load<__m256i>(two + 16), 1);
  }
  const __m512i pairs[2][2] = {{_mm512_unpacklo_epi32(rows[0], rows[1]), _mm512_unpacklo_epi32(rows[2], rows[3])},
                               {_mm512_unpackhi_epi32(rows[0], rows[1]), _mm512_unpackhi_epi32(rows[2], rows[3])}};
  UNROLLED for (int k = 0; k < 2; k++) {
    words[2 * k] = (Ints)_mm512_unpacklo_epi64(pairs[k][0], pairs[k][1]);
    words[2 * k + 1] = (Ints)_mm512_unpackhi_epi64(pairs[k][0], pairs[k][1]);
  }
}

SIMD_INLINE Ints alternate_words(Ints first, Ints second, int odd) {
  const Ints picks = Ints{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30} + odd;
  return (Ints)_mm512_permutex2var_epi32((__m512i)first, (__m512i)picks, (__m512i)second);
}

SIMD_INLINE void words_of_rows(const uint2* rows, int /*part*/, Ints (&words)[2]) {
  UNROLLED for (int k = 0; k < 2; k++) words[k] = alternate_words(load<Ints>(rows), load<Ints>(rows + 8), k);
}

SIMD_INLINE void words_of_rows(const uint4* rows, int /*part*/, Ints (&words)[4]) {
  UNROLLED for (int k = 0; k < 4; k++) {
    words[k] = alternate_words(alternate_words(load<Ints>(rows), load<Ints>(rows + 4), k % 2),
                               alternate_words(load<Ints>(rows + 8), load<Ints>(rows + 12), k % 2), k / 2);
  }
}

template <int kLargest, int kWords>
struct Dot {
  Ints sum;

  // With the intrinsic, GCC would broadcast the inputs in an instruction of its own.
  SIMD_INLINE void add(int /*word*/, Ints codes, const int8_t (&inputs)[4]) {
    Ints next = sum;  // a member as the operand would stay in memory
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(next) : "v"(codes), "m"(inputs));
    sum = next;
  }
};

#include "device/cuda/twin/strips.h"
}  // namespace rekindle::cuda::avx512
REKINDLE_TARGET_END

const rekindle::cuda::TwinKernels rekindle::cuda::kAvx512Twin{"avx512-vnni", true, avx512::multiply_for,
                                                              avx512::glu_of_row};
#endif
