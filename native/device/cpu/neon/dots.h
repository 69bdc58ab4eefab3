// The innermost step of a product on Arm, where one load brings a token's inputs for four vectors of weights.
#pragma once
#include "device/cpu/simd/stretch.h"

// sums += the dot products of kCount vectors of sub-block s, from `first` on. `sdot` picks a group of inputs by lane.
template <int kCount, int kTokens, class Weights, class Inputs>
SIMD_INLINE void add_vector_dots(Ints (&sums)[kTokens][2], const Weights& w, const Inputs* x, int s, int first,
                                 Prefetcher& ahead) {
  int8x16_t codes[kTokens][kCount / 4];
  UNROLLED for (int t = 0; t < kTokens; t++) {
    UNROLLED for (int i = 0; i < kCount; i += 4) codes[t][i / 4] =
        load<int8x16_t>(x[t].codes + 32 * s + 4 * (first + i));
  }
  // With one token there are registers to keep the words that two sub-blocks share.
  const auto& source = kTokens == 1 ? w : w.afresh();
  UNROLLED for (int i = 0; i < kCount; i++) {
    prefetch_at<Weights>(first + i, ahead);
    const Ints weights[2] = {source.vector(s, first + i, 0), source.vector(s, first + i, 1)};
    UNROLLED for (int t = 0; t < kTokens; t++) {
      UNROLLED for (int h = 0; h < 2; h++) {
        const int8x16_t a = (int8x16_t)weights[h], b = codes[t][i / 4];
        Ints& sum = sums[t][h];
        // The lane must be a literal.
        sum = i % 4 == 0   ? vdotq_laneq_s32(sum, a, b, 0)
              : i % 4 == 1 ? vdotq_laneq_s32(sum, a, b, 1)
              : i % 4 == 2 ? vdotq_laneq_s32(sum, a, b, 2)
                           : vdotq_laneq_s32(sum, a, b, 3);
        keep_in_register(sum);
      }
    }
  }
}

SIMD_INLINE Ints low_halves(Ints a, Ints b) { return (Ints)vzip1q_s64((int64x2_t)a, (int64x2_t)b); }
SIMD_INLINE Ints high_halves(Ints a, Ints b) { return (Ints)vzip2q_s64((int64x2_t)a, (int64x2_t)b); }

// The same with `smmla`, which multiplies 8 values of two tokens by those of two rows, as `arrange` has laid them out.
template <int kCount, int kTokens, class Weights, class Inputs>
SIMD_INLINE void add_matrix_dots(Ints (&sums)[kTokens][2], const Weights& w, const Inputs* x, int s, int first,
                                 Prefetcher& ahead) {
  constexpr int kPairs = divide_up(kTokens, 2);
  prefetch_at<Weights>(first, ahead);
  // For each pair of tokens and each half of the tile: its first two rows, and its last two.
  Ints squares[kPairs][2][2] = {};
  Ints codes[kTokens][kCount / 4];
  UNROLLED for (int t = 0; t < kTokens; t++) {
    UNROLLED for (int i = 0; i < kCount; i += 4) codes[t][i / 4] = load<Ints>(x[t].codes + 32 * s + 4 * (first + i));
  }
  UNROLLED for (int i = 0; i < kCount; i += 2) {
    Ints both[kPairs];
    UNROLLED for (int p = 0; p < kPairs; p++) {
      const Ints one = codes[2 * p][i / 4], other = codes[std::min(2 * p + 1, kTokens - 1)][i / 4];
      both[p] = i % 4 == 0 ? low_halves(one, other) : high_halves(one, other);
    }
    UNROLLED for (int rows = 0; rows < 2; rows++) {
      const Ints weights[2] = {w.vector(s, first + i + rows, 0), w.vector(s, first + i + rows, 1)};
      UNROLLED for (int p = 0; p < kPairs; p++) {
        UNROLLED for (int h = 0; h < 2; h++) {
          squares[p][h][rows] = add_byte_matrix(squares[p][h][rows], both[p], weights[h]);
          keep_in_register(squares[p][h][rows]);
        }
      }
    }
  }
  UNROLLED for (int t = 0; t < kTokens; t++) {
    UNROLLED for (int h = 0; h < 2; h++) {
      const Ints(&square)[2] = squares[t / 2][h];
      sums[t][h] += t % 2 == 0 ? low_halves(square[0], square[1]) : high_halves(square[0], square[1]);
    }
  }
}

// Rearranging weights costs what `smmla` would save on four tokens, so only unpacked ones go through it.
template <int kCount, int kTokens, class Weights, class Inputs>
SIMD_INLINE void add_lane_dots(Ints (&sums)[kTokens][2], const Weights& w, const Inputs* x, int s, int first,
                               Prefetcher& ahead) {
  if constexpr (kHasMatrixDot && Weights::kUnpacked) {
    add_matrix_dots<kCount>(sums, w, x, s, first, ahead);
  } else {
    add_vector_dots<kCount>(sums, w, x, s, first, ahead);
  }
}
