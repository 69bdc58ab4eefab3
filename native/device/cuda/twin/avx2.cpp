// The twin's kernels for AVX2. portable.cpp says what each function does.
#if defined(__x86_64__)
#include "device/cuda/twin/prelude.h"

#include <immintrin.h>

REKINDLE_TARGET_BEGIN("avx2,fma,f16c")
namespace rekindle::cuda::avx2 {
#include "device/cpu/avx2/instructions.h"

inline constexpr bool kHasByteDot = false;
inline constexpr int kCardLanes = 1;
// A Zen 3 reads Q8_0 and Q6_K a tenth faster this way than in one stream into the first cache.
inline constexpr int kStreams = 2;
inline constexpr Cache kPrefetchCache = Cache::kSecond;

SIMD_INLINE Ints rows_of_part(int part, int /*lane*/, Ints upper, Ints lower) { return part == 0 ? upper : lower; }
SIMD_INLINE Ints eight_words(const uint32_t* words) { return load<Ints>(words); }
SIMD_INLINE Reals high_halves(Ints words) { return _mm256_cvtph_ps(narrowed(words >> 16)); }

// Of eight vectors that lie `stride` apart.
SIMD_INLINE void transpose(const uint4* first, int stride, Ints (&words)[4]) {
  __m256i rows[4];
  UNROLLED for (int g = 0; g < 4; g++) {
    rows[g] = _mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(first + g * stride)),
                                      load<__m128i>(first + (g + 4) * stride), 1);
  }
  const __m256i pairs[2][2] = {{_mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3])},
                               {_mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3])}};
  UNROLLED for (int k = 0; k < 2; k++) {
    words[2 * k] = (Ints)_mm256_unpacklo_epi64(pairs[k][0], pairs[k][1]);
    words[2 * k + 1] = (Ints)_mm256_unpackhi_epi64(pairs[k][0], pairs[k][1]);
  }
}

SIMD_INLINE void words_of_lanes(const uint4 (&lanes)[32], int t, Ints (&words)[4]) { transpose(lanes + t, 4, words); }
SIMD_INLINE void words_of_rows(const uint4* rows, int part, Ints (&words)[4]) { transpose(rows + 8 * part, 1, words); }

SIMD_INLINE void words_of_rows(const uint2* rows, int part, Ints (&words)[2]) {
  const auto first = load<__m256>(rows + 8 * part), second = load<__m256>(rows + 8 * part + 4);
  words[0] = (Ints)_mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps(first, second, 0x88), 0xd8);
  words[1] = (Ints)_mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps(first, second, 0xdd), 0xd8);
}

// It takes a copy, since a member as the operand would stay in memory.
template <class Vector>
SIMD_INLINE Vector in_order(Vector sum) {
  keep_in_register(sum);
  return sum;
}

template <int kLargest, int kWords>
struct Dot {
  static constexpr bool kSigned = kLargest > 127;
  // So many pairs of products fit in 16 bits.
  static constexpr int kRun = kSigned ? 1 : std::min<int>(kWords, std::bit_floor(INT16_MAX / (2U * 127 * kLargest)));
  Ints sum;
  Shorts pairs{};

  SIMD_INLINE void add(int word, Ints codes, const int8_t (&four)[4]) {
    Ints inputs = splat_word(four);
    if constexpr (kSigned) {
      inputs = (Ints)_mm256_sign_epi8((__m256i)inputs, (__m256i)codes), codes = (Ints)_mm256_abs_epi8((__m256i)codes);
    }
    pairs += multiply_bytes(codes, inputs);
    if ((word + 1) % kRun != 0) {
      pairs = in_order(pairs);
    } else {
      sum = in_order(add_short_dot(sum, (Ints)pairs, Ints{} + 0x10001)), pairs = Shorts{};
    }
  }
};

#include "device/cuda/twin/strips.h"
}  // namespace rekindle::cuda::avx2
REKINDLE_TARGET_END

const rekindle::cuda::TwinKernels rekindle::cuda::kAvx2Twin{"avx2", true, avx2::multiply_for, avx2::glu_of_row};
#endif
