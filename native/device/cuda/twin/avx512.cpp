// The twin's kernels for AVX-512 with VNNI. portable.cpp says what each function does.
#if defined(__x86_64__)
#include "device/cuda/twin/prelude.h"

#include <immintrin.h>

REKINDLE_TARGET_BEGIN("avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512dq,avx512vnni")
namespace rekindle::cuda::avx512 {
#include "device/cpu/avx512/instructions.h"

SIMD_INLINE Ints by_row(int /*part*/, Ints upper, Ints lower) {
  return (Ints)_mm512_mask_blend_epi32(0xff00, (__m512i)upper, (__m512i)lower);
}

SIMD_INLINE Ints eight_words(const uint32_t* words) { return (Ints)_mm512_broadcast_i64x4(load<__m256i>(words)); }

SIMD_INLINE Reals high_halves(Ints words) {
  return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)shift_right(words, 16)));
}

// Only the last step differs between an even t and the next, so the compiler shares the others.
SIMD_INLINE void words_of_lanes(const uint4 (&lanes)[32], int t, Ints (&words)[4]) {
  __m512i rows[4];
  UNROLLED for (int g = 0; g < 4; g++) {
    const uint4* two = lanes + 4 * g + t / 2 * 2;
    rows[g] = _mm512_inserti64x4(_mm512_castsi256_si512(load<__m256i>(two)), load<__m256i>(two + 16), 1);
  }
  const __m512i pairs[2][2] = {{_mm512_unpacklo_epi32(rows[0], rows[1]), _mm512_unpacklo_epi32(rows[2], rows[3])},
                               {_mm512_unpackhi_epi32(rows[0], rows[1]), _mm512_unpackhi_epi32(rows[2], rows[3])}};
  UNROLLED for (int k = 0; k < 4; k++) {
    const __m512i picks = __m512i{0, 8, 4, 12, 0, 8, 4, 12} + (t % 2 * 2 + k % 2);
    words[k] = (Ints)_mm512_permutex2var_epi64(pairs[k / 2][0], picks, pairs[k / 2][1]);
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

  SIMD_INLINE void add(int /*word*/, Ints codes, Ints inputs) { sum = add_byte_dot(sum, codes, inputs); }
};

#include "device/cuda/twin/strips.h"
}  // namespace rekindle::cuda::avx512
REKINDLE_TARGET_END

const rekindle::cuda::TwinKernels rekindle::cuda::kAvx512Twin{"avx512-vnni", true, avx512::multiply_for,
                                                              avx512::glu_of_row};
#endif
