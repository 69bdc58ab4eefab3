// Strips times tokens, with the order of sums that matmul.cu has. An instruction set includes it in its namespace.
#pragma once
#include "device/cuda/twin/formats.h"

// The tokens that share the unpacking of a tile.
inline constexpr int kSharedTokens = 16;
#define LAMBDA_INLINE __attribute__((always_inline))
inline constexpr int kPrefetchBytes = 4096;

// `operands(t, out)` gives the codes of quarter i.
template <class F, class GetOperands>
SIMD_INLINE void dots_of_quarter(const InputBlock& x, int i, const GetOperands& operands,
                                 Ints (&out)[kParts][kQuarterValues / F::kSpan]) {
  constexpr int kSpans = kQuarterValues / F::kSpan, kPerLane = F::kSpan / 16;
  const int32_t* sums = (F::kSpan == 16 ? x.short_sums : x.long_sums) + i * kSpans;
  Dot<F::kLargest, F::kSpan / 4> dots[kParts][kSpans];
  UNROLLED for (int s = 0; s < kSpans; s++) EACH_PART dots[p][s].sum = splat_word(sums + s) * F::kOffset;
  UNROLLED for (int t = 0; t < 4; t++) {
    Operands codes;
    operands(t, codes);
    UNROLLED for (int k = 0; k < 4; k++) {
      EACH_PART dots[p][k / kPerLane].add(t * kPerLane + k % kPerLane, codes[k][p], splat_word(x.codes[i][t][k]));
    }
  }
  UNROLLED for (int s = 0; s < kSpans; s++) EACH_PART out[p][s] = dots[p][s].sum;
}

// Adds the products of one tile to `totals`. The quarters past `quarters` are padding, which would add zeros.
template <class Tile, int kMost>
SIMD_INLINE void add_tile(const Tile& tile, int quarters, const TwinToken* tokens, int count, int block,
                          Reals (&totals)[kMost][kParts]) {
  using F = Format<Tile>;
  constexpr bool kCoarse = std::is_same_v<typename Tile::Input, CoarseInput>;
  constexpr int kSpans = kQuarterValues / F::kSpan, kStep = F::kPairsQuarters ? 2 : 1;
  constexpr int kLines = ceil_div(sizeof(Tile), 64 * kQuarters);
  const F format(tile);
  Ints sums[kMost][kParts];
  if constexpr (kCoarse) {
    for (int n = 0; n < count; n++) EACH_PART sums[n][p] = Ints{};
  }

  REKINDLE_PRAGMA(GCC unroll 1) for (int first = 0; first < (kCoarse ? kQuarters : quarters); first += kStep) {
    UNROLLED for (int odd = 0; odd < kStep; odd++) {
      const int i = first + odd;
      const std::byte* ahead =
          reinterpret_cast<const std::byte*>(&tile) + kPrefetchBytes + i * (sizeof tile / kQuarters);
      const auto unpack = [&](int t, Operands& out) LAMBDA_INLINE {
        UNROLLED for (int line = t * kLines / 4; line < (t + 1) * kLines / 4; line++)
            prefetch_line<Cache::kFirst>(ahead + 64 * line);
        format.operands(i, t, odd, out);
      };
      // A single token uses each operand as soon as it is unpacked, which takes fewer registers.
      Operands shared[4];
      if constexpr (kMost > 1) UNROLLED for (int t = 0; t < 4; t++) unpack(t, shared[t]);
      const auto operands = [&](int t, Operands& out) LAMBDA_INLINE {
        if constexpr (kMost == 1) return unpack(t, out);
        UNROLLED for (int k = 0; k < 4; k++) EACH_PART out[k][p] = shared[t][k][p];
      };

      REKINDLE_PRAGMA(GCC unroll 1) for (int n = 0; n < count; n++) {
        const InputBlock& x = tokens[n].input[block];
        Ints dots[kParts][kSpans];
        dots_of_quarter<F>(x, i, operands, dots);
        EACH_PART {
          if constexpr (kCoarse) {
            UNROLLED for (int s = 0; s < kSpans; s++) sums[n][p] += dots[p][s] * format.scales[i * kSpans + s][p];
          } else {
            UNROLLED for (int s = 0; s < 2; s++) {
              const Reals value = format.value(p, i, s, dots[p] + s * kSpans / 2, x);
              totals[n][p] = fma(value, splat(x.scales[2 * i + s]), totals[n][p]);
            }
          }
        }
      }
    }
  }

  if constexpr (kCoarse) {
    for (int n = 0; n < count; n++) {
      const InputBlock& x = tokens[n].input[block];
      EACH_PART totals[n][p] = fma(format.value(p, sums[n][p], x), splat(x.scales[0]), totals[n][p]);
    }
  }
}

template <class Tile, int kMost>
__attribute__((noinline)) void multiply_strip(const StripProduct& product, int row, const TwinToken* tokens, int some) {
  const int count = kMost == 1 ? 1 : some, blocks = ceil_div(product.columns, kBlock);
  const int quarters = ceil_div(product.columns, kQuarterValues);
  const Tile* tiles = reinterpret_cast<const Tile*>(product.tiles) + static_cast<size_t>(row / kTileRows) * blocks;
  Reals totals[kMost][kParts], group[kMost][kParts];
  for (int n = 0; n < count; n++) EACH_PART totals[n][p] = group[n][p] = Reals{};
  // Empty groups add nothing, so in a short row each tile is a group.
  for (int block = 0, g = 1; block < blocks; block++) {
    add_tile(tiles[block], std::min(kQuarters, quarters - kQuarters * block), tokens, count, block, group);
    if (block + 1 < group_start(g, std::max(blocks, kGroups))) continue;
    for (int n = 0; n < count; n++) EACH_PART totals[n][p] += group[n][p], group[n][p] = Reals{};
    g++;
  }
  EACH_PART {
    const int first = row + p * kLanes, left = product.rows - first;
    if (left <= 0) break;
    // No total is a negative zero, so adding a zero for a missing bias changes no bit.
    const Reals bias = product.bias != nullptr ? load_up_to(product.bias + first, left) : Reals{};
    for (int n = 0; n < count; n++)
      store_up_to(tokens[n].output + product.first_output + first, left, totals[n][p] + bias);
  }
}

template <class Tile>
void multiply_strips(const StripProduct& product) {
  const int tokens = static_cast<int>(product.tokens.size());
  for (int first = 0; first < tokens; first += kSharedTokens) {
    const int count = std::min(kSharedTokens, tokens - first);
    const auto multiply = count == 1 ? multiply_strip<Tile, 1> : multiply_strip<Tile, kSharedTokens>;
    for (int row = 0; row < product.rows; row += kTileRows) multiply(product, row, &product.tokens[first], count);
  }
}

inline TwinKernels::Multiply multiply_for(WeightType type) {
  TwinKernels::Multiply found = nullptr;
  visit_tile(type, [&]<class Tile>(Tag<Tile>) {
    if constexpr (requires { sizeof(Format<Tile>); }) found = multiply_strips<Tile>;
  });
  return found;
}

inline void glu_of_row(const float* gate, const float* up, int count, Activation activation, SwigluClamp clamp,
                       float* out) {
  for (int i = 0; i < count; i++) out[i] = glu(gate[i], up[i], activation, clamp);
}
