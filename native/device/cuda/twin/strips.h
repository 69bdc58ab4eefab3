// Strips times tokens, with the order of sums that matmul.cu has. An instruction set includes it in its namespace.
#pragma once
#include "device/cuda/twin/formats.h"

// The tokens that share the unpacking of a tile.
inline constexpr int kSharedTokens = 16;
// A shorter distance does not cover the wait for memory while every core reads.
inline constexpr int kPrefetchBytes = 8192;

// Asks for a share of the next window of tiles, at step t of quarter i. The window is read in kStreams runs at once,
// since some cores read several streams faster than one.
template <class Tile>
SIMD_INLINE void prefetch_share(const Tile& tile, int i, int t) {
  constexpr int kWindow = std::max(2 * kStreams, ceil_div(kPrefetchBytes, sizeof tile));
  constexpr int kRunBytes = sizeof tile / kQuarters / kStreams;
  constexpr int kLines = kStreams * ceil_div(kRunBytes, 64);
  const size_t place = kStreams == 1 ? 0 : reinterpret_cast<uintptr_t>(&tile) / sizeof tile % kWindow;
  const auto* run = reinterpret_cast<const std::byte*>(&tile - place + kWindow) + (place * kQuarters + i) * kRunBytes;
  UNROLLED for (int line = t * kLines / 4; line < (t + 1) * kLines / 4; line++)
      prefetch_line<kPrefetchCache>(run + line % kStreams * kWindow * kQuarters * kRunBytes + line / kStreams * 64);
}

// Calls visit(t, k, p, codes) with the codes that meet InputBlock::codes[i][t][k]. A lane of them is a row, so no sum
// crosses lanes.
template <class Tile, class Visit>
SIMD_INLINE void for_each_word(const Tile& tile, const Format<Tile>& format, int i, bool odd, Visit& visit) {
  UNROLLED for (int first = 0; first < 4; first += kCardLanes) {
    QuarterCodes codes;
    format.unpack(i, first, odd, codes);
    UNROLLED for (int t = first; t < first + kCardLanes; t++) {
      prefetch_share(tile, i, t);
      EACH_WORD EACH_PART visit(t, k, p, rows_of_part(p, t - first, codes[k].upper, codes[k].lower));
    }
  }
}

// The exact sums of a quarter of a tile and one token, for each span.
template <class F>
struct QuarterSums {
  static constexpr int kSpans = kQuarterValues / F::kSpan, kWordsOfLane = F::kSpan / 16;
  const int8_t (&inputs)[4][4][4];
  Dot<F::kLargest, F::kSpan / 4> dots[kParts][kSpans];

  SIMD_INLINE QuarterSums(const InputBlock& x, int i) : inputs(x.codes[i]) {
    const int32_t* sums = (F::kSpan == 16 ? x.short_sums : x.long_sums) + i * kSpans;
    UNROLLED for (int s = 0; s < kSpans; s++) EACH_PART dots[p][s].sum = splat_word(sums + s) * F::kOffset;
  }
  SIMD_INLINE void operator()(int t, int k, int p, Ints codes) {
    dots[p][k / kWordsOfLane].add(t * kWordsOfLane + k % kWordsOfLane, codes, inputs[t][k]);
  }
};

// The codes of a quarter, for several tokens.
struct KeptCodes {
  Ints words[4][4][kParts];

  SIMD_INLINE void operator()(int t, int k, int p, Ints codes) { words[t][k][p] = codes; }
};

// Adds the products of one tile to `totals`. The quarters past `quarters` are padding, which would add zeros.
template <class Tile, int kMost>
SIMD_INLINE void add_tile(const Tile& tile, int quarters, const TwinToken* tokens, int count, int block,
                          Reals (&totals)[kMost][kParts]) {
  using F = Format<Tile>;
  constexpr bool kCoarse = std::is_same_v<typename Tile::Input, CoarseInput>;
  constexpr int kSpans = kQuarterValues / F::kSpan, kStep = F::kPairsQuarters ? 2 : 1;
  const F format(tile);
  Ints sums[kMost][kParts];
  if constexpr (kCoarse) {
    for (int n = 0; n < count; n++) EACH_PART sums[n][p] = Ints{};
  }

  REKINDLE_PRAGMA(GCC unroll 1) for (int first = 0; first < (kCoarse ? kQuarters : quarters); first += kStep) {
    UNROLLED for (int odd = 0; odd < kStep; odd++) {
      const int i = first + odd;
      KeptCodes kept;
      const auto factors = format.factors(i);
      if constexpr (kMost > 1) for_each_word(tile, format, i, odd, kept);
      REKINDLE_PRAGMA(GCC unroll 1) for (int n = 0; n < count; n++) {
        const InputBlock& x = tokens[n].input[block];
        QuarterSums<F> quarter(x, i);
        if constexpr (kMost > 1) {
          UNROLLED for (int t = 0; t < 4; t++) EACH_WORD EACH_PART quarter(t, k, p, kept.words[t][k][p]);
        } else {
          // A single token uses each word as soon as it is unpacked, which takes fewer registers.
          for_each_word(tile, format, i, odd, quarter);
        }
        EACH_PART {
          if constexpr (kCoarse) {
            UNROLLED for (int s = 0; s < kSpans; s++) sums[n][p] += quarter.dots[p][s].sum * factors[s][p];
          } else {
            UNROLLED for (int s = 0; s < 2; s++) {
              const auto& dots = quarter.dots[p];
              const Reals value = F::value(factors.of[s][p], dots[s * kSpans / 2].sum,
                                           dots[(s + 1) * kSpans / 2 - 1].sum, x.long_sums[2 * i + s]);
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
