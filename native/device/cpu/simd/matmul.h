// A tile of weights times any number of tokens. Integer sums are exact, and the float steps between them are the same
// for every output however the tokens are grouped, so the batch changes no bit.
#pragma once
#include "device/cpu/simd/inputs.h"
#include "device/cpu/simd/weights.h"

inline constexpr int kTokenGroup = 4;
inline constexpr int kTokensPerPass = 128;
inline constexpr int kPrefetchBytes = 4096;

// An instruction set defines the one of these that kHasByteDot selects.
Ints add_byte_dot(Ints sums, Ints a, Ints b);
Shorts multiply_bytes(Ints a, Ints b);

// For each token t and each half h of the tile.
#define EACH_OUTPUT UNROLLED for (int t = 0; t < kTokens; t++) UNROLLED for (int h = 0; h < 2; h++)

// Asks for the weights ahead a little at a time, so that memory and arithmetic overlap.
struct Prefetcher {
  const std::byte* next;
  int bytes_per_step;

  SIMD_INLINE void step() {
    UNROLLED for (int at = 0; at < bytes_per_step; at += 64) __builtin_prefetch(next + at);
    next += bytes_per_step;
  }
};

// sums += the dot products of kCount vectors of sub-block s, from `first` on.
template <int kCount, int kTokens, class Weights>
SIMD_INLINE void add_dots(Ints (&sums)[kTokens][2], const Weights& w, const Input<Weights::kScheme>* x, int s,
                          int first) {
  constexpr int kCodesPerWord = 32 / kVectorsPer32<Weights::kScheme>;
  UNROLLED for (int i = first; i < first + kCount; i++) {
    const Ints weights[2] = {w.vector(s, i, 0), w.vector(s, i, 1)};
    EACH_OUTPUT {
      const Ints codes = splat_word(x[t].codes + 32 * s + kCodesPerWord * i);
      if constexpr (kHasByteDot) {
        sums[t][h] = add_byte_dot(sums[t][h], weights[h], codes);
      } else {
        if constexpr (Weights::kScheme.run == 0) {
          sums[t][h] += multiply_shorts(weights[h], codes);
        } else {
          sums[t][h] = (Ints)((Shorts)sums[t][h] + multiply_bytes(weights[h], codes));
        }
        keep_in_register(sums[t][h]);
      }
    }
  }
}

// sums += the dot products of sub-block s, times their integer scales where the type has them.
template <int kTokens, class Weights>
SIMD_INLINE void add_sub_block(Ints (&sums)[kTokens][2], const Weights& w, const Input<Weights::kScheme>* x, int s) {
  constexpr Scheme kScheme = Weights::kScheme;
  constexpr bool kShortSums = !kHasByteDot && kScheme.run > 0, kScaled = kScheme.scaling == Scaling::kPer256;
  constexpr int kVectors = kVectorsPer32<kScheme>, kPerScale = kVectors * kScheme.scale_span / 32;
  constexpr int kCount = kShortSums ? kScheme.run : kPerScale;
  if constexpr (!kShortSums && !kScaled) {
    add_dots<kCount>(sums, w, x, s, 0);
  } else {
    UNROLLED for (int first = 0; first < kVectors; first += kCount) {
      Ints dots[kTokens][2] = {};
      add_dots<kCount>(dots, w, x, s, first);
      EACH_OUTPUT {
        Ints scale = Ints{} + 0x00010001;
        if constexpr (kScaled) scale = w.sub_scale((s * kVectors + first) / kPerScale, h);
        sums[t][h] += kShortSums ? multiply_shorts(dots[t][h], scale) : dots[t][h] * scale;
      }
    }
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_floats(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int s) {
  Reals sums[kTokens][2] = {};
  UNROLLED for (int i = 0; i < 32; i++) {
    const Ints weights[2] = {w.vector(s, i, 0), w.vector(s, i, 1)};
    EACH_OUTPUT sums[t][h] = fma((Reals)weights[h], splat(x[t].codes[32 * s + i]), sums[t][h]);
  }
  EACH_OUTPUT totals[t][h] += sums[t][h];
}

template <int kTokens, class Weights>
SIMD_INLINE void add_block_of_32(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int s) {
  constexpr Scheme kScheme = Weights::kScheme;
  Ints sums[kTokens][2] = {};
  if constexpr (!kScheme.offset && kScheme.run > 0) {
    EACH_OUTPUT sums[t][h] = splat_word(&x[t].biases[s]);
  }
  add_sub_block(sums, w, x, s);
  EACH_OUTPUT {
    totals[t][h] = fma(to_reals(sums[t][h]), w.scale(s, h) * x[t].scales[s], totals[t][h]);
    if constexpr (kScheme.offset) totals[t][h] = fma(w.offset_scale(s, h), splat(x[t].totals[s]), totals[t][h]);
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_block_of_256(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x,
                                  Prefetcher& ahead) {
  Ints sums[kTokens][2] = {}, offsets[kTokens][2] = {};
  if constexpr (Weights::kUnpacked) {
    for (int s = 0; s < 8; s++) {
      ahead.step();
      add_sub_block(sums, w, x, s);
    }
  } else {
    UNROLLED for (int s = 0; s < 8; s++) {
      ahead.step();
      add_sub_block(sums, w, x, s);
    }
  }
  if constexpr (Weights::kScheme.offset) {
    UNROLLED for (int pair = 0; pair < kStretch / Weights::kScheme.scale_span / 2; pair++) {
      EACH_OUTPUT offsets[t][h] += multiply_shorts(w.offsets(pair, h), splat_word(&x[t].sums[2 * pair]));
    }
  }
  EACH_OUTPUT {
    Reals value = to_reals(sums[t][h]) * w.scale(0, h);
    if constexpr (Weights::kScheme.offset) value = fma(-w.offset_scale(0, h), to_reals(offsets[t][h]), value);
    totals[t][h] = fma(value, splat(x[t].scales[0]), totals[t][h]);
  }
}

template <int kTokens, class Weights>
SIMD_INLINE void add_stretch(Reals (*totals)[2], const Weights& w, const Input<Weights::kScheme>* x, int sub_blocks,
                             Prefetcher ahead) {
  if constexpr (Weights::kScheme.scaling == Scaling::kPer256) {
    add_block_of_256<kTokens>(totals, w, x, ahead);
  } else {
    for (int s = 0; s < sub_blocks; s++) {
      ahead.step();
      if constexpr (Weights::kScheme.scaling == Scaling::kNone) {
        add_floats<kTokens>(totals, w, x, s);
      } else {
        add_block_of_32<kTokens>(totals, w, x, s);
      }
    }
  }
}

template <Scheme kScheme, int kTokens = kTokenGroup>
__attribute__((noinline)) void add_tokens(Reals (*__restrict totals)[2], const Unpacked<kScheme>& w,
                                          const Input<kScheme>* x, int tokens, int sub_blocks, Prefetcher ahead) {
  for (; tokens >= kTokens; tokens -= kTokens, totals += kTokens, x += kTokens) {
    add_stretch<kTokens>(totals, w, x, sub_blocks, ahead);
    ahead.bytes_per_step = 0;
  }
  if constexpr (kTokens > 1) {
    if (tokens > 0) add_tokens<kScheme, kTokens - 1>(totals, w, x, tokens, sub_blocks, ahead);
  }
}

SIMD_INLINE void store_totals(const TileProduct& p, int token, const Reals (&totals)[2]) {
  UNROLLED for (int h = 0; h < 2; h++) {
    const int row = h * kLanes, count = p.rows - row;
    if (count <= 0) return;
    const Reals total = p.bias != nullptr ? totals[h] + load_up_to(p.bias + row, count) : totals[h];
    store_up_to(p.output + static_cast<size_t>(token) * p.output_stride + row, count, total);
  }
}

template <WeightType kType>
void multiply(const TileProduct& p) {
  constexpr Scheme kScheme = Format<kType>::kScheme;
  constexpr int kStretchBytes = row_bytes(kType, kStretch) * kTileRows;
  const auto* inputs = reinterpret_cast<const Input<kScheme>*>(p.inputs);
  const int sub_blocks = p.columns / 32;

  if (p.tokens == 1) {
    Reals totals[1][2] = {};
    const std::byte* weights = p.weights;
    for (int s = 0; s < sub_blocks; s += 8, weights += kStretchBytes, inputs++) {
      add_stretch<1>(totals, Packed<kType>{weights}, inputs, std::min(8, sub_blocks - s),
                     {weights + kPrefetchBytes, kStretchBytes / 8});
    }
    return store_totals(p, 0, totals[0]);
  }

  Unpacked<kScheme> unpacked;
  Reals totals[kTokensPerPass][2];
  for (int first = 0; first < p.tokens; first += kTokensPerPass) {
    const int tokens = std::min(kTokensPerPass, p.tokens - first);
    std::memset(totals, 0, tokens * sizeof totals[0]);
    const std::byte* weights = p.weights;
    for (int s = 0; s < sub_blocks; s += 8, weights += kStretchBytes) {
      const int count = std::min(8, sub_blocks - s);
      unpacked.fill(Packed<kType>{weights}, count);
      add_tokens(totals, unpacked, inputs + s / 8 * p.tokens + first, tokens, count,
                 {weights + kStretchBytes + kPrefetchBytes, kStretchBytes / 8});
    }
    for (int t = 0; t < tokens; t++) store_totals(p, first + t, totals[t]);
  }
}

template <WeightType kType>
constexpr ProductKernel product_kernel() {
  return {sizeof(Input<Format<kType>::kScheme>), prepare<kType>, multiply<kType>};
}

#undef EACH_OUTPUT
