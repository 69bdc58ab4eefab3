// A stretch of a tile times a few tokens. Integer sums are exact, and the float steps between them are the same
// for every output however the tokens are grouped, so the batch changes no bit.
#pragma once
#include "device/cpu/simd/inputs.h"
#include "device/cpu/simd/prefetcher.h"
#include "device/cpu/simd/weights.h"

// For each token t and each half h of the tile.
#define EACH_OUTPUT UNROLLED for (int t = 0; t < kTokens; t++) UNROLLED for (int h = 0; h < 2; h++)

// Packed weights serve few tokens, and prefetch between every two products. Unpacked ones do so once a sub-block.
template <class Weights>
SIMD_INLINE void prefetch_at(int vector, Prefetcher& ahead) {
  if constexpr (!Weights::kUnpacked) {
    ahead.share<Weights::kLinesPer32, kVectorsPer32<Weights::kScheme>, Weights::kCache>(vector);
  } else if (vector == 0) {
    ahead.step();
  }
}

// The inputs of many tokens outgrow the caches, and the hardware's prefetcher does not keep up with them.
template <int kTokens, class Weights>
SIMD_INLINE void prefetch_inputs(const Input<Weights::kScheme>* x, int s) {
  if constexpr (Weights::kUnpacked) {
    constexpr int kTokensAhead = 8, kBytes = kTokens * sizeof(*x) / 8;
    const std::byte* first = reinterpret_cast<const std::byte*>(x + kTokensAhead) + s * kBytes;
    UNROLLED for (int at = 0; at < kBytes; at += 64) prefetch_line<Cache::kFirst>(first + at);
  }
}

// sums += the dot products of kCount vectors of sub-block s, from `first` on.
template <int kCount, int kTokens, class Weights>
SIMD_INLINE void add_dots(Ints (&sums)[kTokens][2], const Weights& w, const Input<Weights::kScheme>* x, int s,
                          int first, Prefetcher& ahead) {
  if constexpr (kDotsByLane) return add_lane_dots<kCount>(sums, w, x, s, first, ahead);
  constexpr int kCodesPerWord = 32 / kVectorsPer32<Weights::kScheme>;
  const auto& source = w.afresh();
  UNROLLED for (int i = first; i < first + kCount; i++) {
    prefetch_at<Weights>(i, ahead);
    const Ints weights[2] = {source.vector(s, i, 0), source.vector(s, i, 1)};
    EACH_OUTPUT {
      const auto* word = x[t].codes + 32 * s + kCodesPerWord * i;
      const Ints codes = splat_word(word);
      if constexpr (requires { add_word_dot(codes, codes, word); }) {
        // This saves an instruction but adds a load, so there is room for half of the tokens.
        sums[t][h] = kTokens > 2 && 2 * t >= kTokens ? add_word_dot(sums[t][h], weights[h], word)
                                                     : add_byte_dot(sums[t][h], weights[h], codes);
      } else if constexpr (kHasByteDot) {
        sums[t][h] = add_byte_dot(sums[t][h], weights[h], codes);
      } else {
        if constexpr (Weights::kScheme.run == 0) {
          sums[t][h] += multiply_shorts(weights[h], codes);
        } else {
          sums[t][h] = (Ints)((Shorts)sums[t][h] + multiply_bytes(weights[h], codes));
        }
      }
      keep_in_register(sums[t][h]);
    }
  }
}

// sums += the dot products of sub-block s, and the two terms that pairs bring.
template <int kTokens, class Weights>
SIMD_INLINE void add_paired_dots(Ints (&sums)[kTokens][2], const Weights& w, const Input<Weights::kScheme>* x, int s,
                                 Prefetcher& ahead) {
  ahead.step();
  UNROLLED for (int g = 0; g < 4; g++) {
    const Ints first[2] = {w.vector(s, g, 0), w.vector(s, g, 1)};
    const Ints second[2] = {w.vector(s, g + 4, 0), w.vector(s, g + 4, 1)};
    EACH_OUTPUT {
      const Ints x0 = splat_word(x[t].codes + 32 * s + 4 * g), x1 = splat_word(x[t].codes + 32 * s + 4 * g + 16);
      sums[t][h] = add_byte_dot(sums[t][h], add_bytes(first[h], x1), add_bytes(second[h], x0));
      keep_in_register(sums[t][h]);
    }
  }
}

// sums += the dot products of sub-block s, times their integer scales where the type has them.
template <int kTokens, class Weights>
SIMD_INLINE void add_sub_block(Ints (&sums)[kTokens][2], const Weights& w, const Input<Weights::kScheme>* x, int s,
                               Prefetcher& ahead) {
  constexpr Scheme kScheme = Weights::kScheme;
  constexpr bool kShortSums = !kHasByteDot && kScheme.run > 0, kScaled = kScheme.scaling == Scaling::kPer256;
  constexpr int kVectors = kVectorsPer32<kScheme>, kPerScale = kVectors * kScheme.scale_span / 32;
  constexpr int kCount = kShortSums ? kScheme.run : kPerScale;
  if constexpr (Weights::kPaired && !kScaled) {
    add_paired_dots(sums, w, x, s, ahead);
  } else if constexpr (!kShortSums && !kScaled) {
    add_dots<kCount>(sums, w, x, s, 0, ahead);
  } else {
    UNROLLED for (int first = 0; first < kVectors; first += kCount) {
      Ints dots[kTokens][2] = {};
      if constexpr (Weights::kPaired) {
        EACH_OUTPUT dots[t][h] = splat_word(&x[t].starts[8 + s]);
        add_paired_dots(dots, w, x, s, ahead);
      } else {
        if constexpr (kScheme.starts_biased) {
          EACH_OUTPUT dots[t][h] = splat_word(&x[t].starts[(s * kVectors + first) / kPerScale]);
        }
        add_dots<kCount>(dots, w, x, s, first, ahead);
      }
      EACH_OUTPUT {
        Ints scale = Ints{} + 0x00010001;
        if constexpr (kScaled) scale = w.sub_scale((s * kVectors + first) / kPerScale, h);
        sums[t][h] += kShortSums ? multiply_shorts(dots[t][h], scale) : dots[t][h] * scale;
        keep_in_register(sums[t][h]);
      }
    }
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_floats(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int s,
                            Prefetcher& ahead) {
  Reals sums[kTokens][2] = {};
  UNROLLED for (int i = 0; i < 32; i++) {
    prefetch_at<Weights>(i, ahead);
    const Ints weights[2] = {w.vector(s, i, 0), w.vector(s, i, 1)};
    EACH_OUTPUT {
      sums[t][h] = fma((Reals)weights[h], splat(x[t].codes[32 * s + i]), sums[t][h]);
      keep_in_register(sums[t][h]);
    }
  }
  EACH_OUTPUT totals[t][h] += sums[t][h];
}

template <int kTokens, class Weights>
SIMD_INLINE void add_block_of_32(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int s,
                                 Prefetcher& ahead) {
  constexpr Scheme kScheme = Weights::kScheme;
  Ints sums[kTokens][2] = {};
  if constexpr (Weights::kPaired) {
    EACH_OUTPUT sums[t][h] = w.weight_term(s, h);
  } else if constexpr (!kScheme.offset && kScheme.run > 0) {
    EACH_OUTPUT sums[t][h] = splat_word(&x[t].starts[s]);
  }
  add_sub_block(sums, w, x, s, ahead);
  EACH_OUTPUT {
    const Reals dot =
        Weights::kPaired ? (Reals)sums[t][h] + (Reals)splat_word(&x[t].starts[8 + s]) : to_reals(sums[t][h]);
    totals[t][h] = fma(dot, w.scale(s, h) * x[t].scales[s], totals[t][h]);
    if constexpr (kScheme.offset) totals[t][h] = fma(w.offset_scale(s, h), splat(x[t].totals[s]), totals[t][h]);
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_two_blocks_of_16(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int s,
                                      Prefetcher& ahead) {
  UNROLLED for (int part = 0; part < 2; part++) {
    Ints dots[kTokens][2] = {};
    add_dots<4>(dots, w, x, s, 4 * part, ahead);
    EACH_OUTPUT {
      const Ints dot = kHasByteDot ? dots[t][h] : multiply_shorts(dots[t][h], Ints{} + 0x00010001);
      const Reals scale = part == 0 ? w.scale(s, h) : w.offset_scale(s, h);
      totals[t][h] = fma(to_reals(dot + splat_word(&x[t].starts[2 * s + part])), scale * x[t].scales[s], totals[t][h]);
    }
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_block_of_256(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x,
                                  Prefetcher& ahead) {
  Ints sums[kTokens][2] = {}, offsets[kTokens][2] = {};
  if constexpr (Weights::kPaired) {
    EACH_OUTPUT sums[t][h] = w.weight_term(0, h);
  }
  if constexpr (Weights::kUnpacked) {
    for (int s = 0; s < 8; s++) {
      prefetch_inputs<kTokens, Weights>(x, s);
      add_sub_block(sums, w, x, s, ahead);
    }
  } else {
    UNROLLED for (int s = 0; s < 8; s++) add_sub_block(sums, w, x, s, ahead);
  }
  if constexpr (Weights::kScheme.offset) {
    UNROLLED for (int pair = 0; pair < kStretch / Weights::kScheme.scale_span / 2; pair++) {
      EACH_OUTPUT {
        offsets[t][h] = add_short_dot(offsets[t][h], w.offsets(pair, h), splat_word(&x[t].sums[2 * pair]));
        keep_in_register(offsets[t][h]);
      }
    }
  }
  EACH_OUTPUT {
    Reals value = to_reals(sums[t][h]) * w.scale(0, h);
    if constexpr (Weights::kScheme.offset) value = fma(-w.offset_scale(0, h), to_reals(offsets[t][h]), value);
    totals[t][h] = fma(value, splat(x[t].scales[0]), totals[t][h]);
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_sub_blocks(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int sub_blocks,
                                Prefetcher& ahead) {
  for (int s = 0; s < sub_blocks; s++) {
    prefetch_inputs<kTokens, Weights>(x, s);
    if constexpr (Weights::kScheme.scaling == Scaling::kNone) {
      add_floats<kTokens>(totals, w, x, s, ahead);
    } else if constexpr (Weights::kScheme.scale_span == 16) {
      add_two_blocks_of_16<kTokens>(totals, w, x, s, ahead);
    } else {
      add_block_of_32<kTokens>(totals, w, x, s, ahead);
    }
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_stretch(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int sub_blocks,
                             Prefetcher& ahead) {
  if constexpr (Weights::kScheme.scaling == Scaling::kPer256) {
    add_block_of_256<kTokens>(totals, w, x, ahead);
  } else if constexpr (kRegisters == 32) {
    // A copy stays in registers. The compiler would store `totals` itself after every sub-block.
    Reals held[kTokens][2];
    EACH_OUTPUT held[t][h] = totals[t][h];
    add_sub_blocks<kTokens>(held, w, x, sub_blocks, ahead);
    EACH_OUTPUT totals[t][h] = held[t][h];
  } else {
    add_sub_blocks<kTokens>(totals, w, x, sub_blocks, ahead);
  }
}

#undef EACH_OUTPUT
