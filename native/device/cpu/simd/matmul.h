// Tiles of weights times any number of tokens.
#pragma once
#include "device/cpu/simd/stretch.h"

inline constexpr int kTokensPerPass = 256;
// Weights are asked for this many bytes more than a stretch ahead. More than two streams have enough in flight without.
inline constexpr int kPrefetchMargin = 2048;
// A larger group loads fewer weights for each product. Pairs need the registers for themselves.
template <bool kPaired>
inline constexpr int kUnpackedGroup = kRegisters == 32 && !kPaired && !kDotsByLane ? 6 : kTokenGroup;

using Totals = Reals[2];

// Up to here it pays to unpack the weights again for each group of tokens.
template <WeightType kType>
SIMD_INLINE int most_packed_tokens() {
  constexpr bool kQuickToUnpack = has_four_bit_codes(kType) || kType == WeightType::Q8_0 || is_float(kType);
  if (kLanes == 16 && unpacks_beside_products()) return (kQuickToUnpack ? 4 : 3) * kTokenGroup;
  return kRegisters == 32 ? 2 * kTokenGroup : kTokenGroup;
}

template <int kTokens, class Weights>
__attribute__((noinline)) void add_packed(Totals* __restrict totals, Weights w, const Input<Weights::kScheme>* x,
                                          int sub_blocks, Prefetcher& shared) {
  Prefetcher ahead = shared;
  add_stretch<kTokens>(totals, w, x, sub_blocks, ahead);
  shared = ahead;
}

template <int kTokens, class Weights>
__attribute__((noinline)) void add_unpacked(Totals* __restrict totals, const Weights& w,
                                            const Input<Weights::kScheme>* x, int tokens, int sub_blocks,
                                            Prefetcher& shared) {
  Prefetcher ahead = shared;
  for (; tokens >= kTokens; tokens -= kTokens, totals += kTokens, x += kTokens) {
    add_stretch<kTokens>(totals, w, x, sub_blocks, ahead);
  }
  shared = ahead;
  if constexpr (kTokens > 1) {
    if (tokens > 0) add_unpacked<std::min(kTokens - 1, kTokenGroup)>(totals, w, x, tokens, sub_blocks, shared);
  }
}

// It may fill up the last group with whatever inputs follow, and leaves totals for them that nobody reads.
template <bool kPaired, WeightType kType>
SIMD_INLINE void add_tokens(Totals* totals, Packed<kType> w, const Input<Format<kType>::kScheme>* x, int tokens,
                            int sub_blocks, Prefetcher& ahead) {
  if (tokens > most_packed_tokens<kType>()) {
    Unpacked<Format<kType>::kScheme, kPaired> unpacked;
    unpacked.fill(w, sub_blocks, ahead);
    return add_unpacked<kUnpackedGroup<kPaired>>(totals, unpacked, x, tokens, sub_blocks, ahead);
  }
  // With short vectors, a group filled up from two tokens would not keep up with the memory.
  if constexpr (kLanes < 16) {
    if (tokens == 2) return add_packed<2>(totals, w, x, sub_blocks, ahead);
  }
  int t = 0;
  const Packed<kType, kLanes == 16 ? Cache::kFirst : Cache::kSecond> for_groups{w.stretch};
  for (; t + 1 < tokens; t += kTokenGroup) add_packed<kTokenGroup>(totals + t, for_groups, x + t, sub_blocks, ahead);
  if (t >= tokens) return;
  if (prefers_first_cache()) {
    add_packed<1>(totals + t, Packed<kType, Cache::kFirst>{w.stretch}, x + t, sub_blocks, ahead);
  } else {
    add_packed<1>(totals + t, w, x + t, sub_blocks, ahead);
  }
}

inline void store_totals(const TileProduct& p, int tile, int first_token, int tokens, const Totals* totals) {
  for (int t = 0; t < tokens; t++) {
    float* output = p.output + static_cast<size_t>(first_token + t) * p.output_stride;
    UNROLLED for (int h = 0; h < 2; h++) {
      const int row = tile * p.tile_step * kTileRows + h * kLanes, count = p.rows - row;
      if (count <= 0) break;
      const Reals total = p.bias != nullptr ? totals[t][h] + load_up_to(p.bias + row, count) : totals[t][h];
      store_up_to(output + row, count, total);
    }
  }
}

template <WeightType kType, bool kPaired>
void multiply(const TileProduct& p) {
  using Weights = Packed<kType>;
  const auto* inputs = reinterpret_cast<const Input<Weights::kScheme>*>(p.inputs);
  const int sub_blocks = p.columns / 32, pass = kTokensPerPass / p.tiles;
  const size_t tile_distance = static_cast<size_t>(p.tile_step) * sub_blocks * Weights::kBytesPer32;
  Totals totals[kTokensPerPass];
  for (int first = 0; first < p.tokens; first += pass) {
    const int tokens = std::min(pass, p.tokens - first), groups = divide_up(tokens, kTokenGroup);
    const int room = groups * kTokenGroup;
    // Each packed group asks for a whole stretch's worth of lines. With unpacked ones, the unpacking takes a turn too.
    const int spacing = divide_up(64, tokens > most_packed_tokens<kType>() ? 1 : groups);
    const int stride = spacing * kMostStreams / p.tiles;
    const int lines_per_step = divide_up(Weights::kLinesPer32, 1 + divide_up(tokens, kUnpackedGroup<kPaired>));
    // With fewer tiles than runs, the runs of one tile take its lines in turn.
    size_t runs[kMostStreams];
    UNROLLED for (int i = 0; i < kMostStreams; i++) runs[i] = i % p.tiles * tile_distance + i / p.tiles * spacing;
    std::memset(totals, 0, p.tiles * room * sizeof(Totals));
    for (int s = 0; s < sub_blocks; s += 8) {
      const int count = std::min(8, sub_blocks - s);
      const std::byte* stretch = p.weights + static_cast<size_t>(s) * Weights::kBytesPer32;
      const std::byte* upcoming = stretch + 8 * Weights::kBytesPer32 + (p.tiles > 2 ? 0 : kPrefetchMargin);
      Prefetcher ahead{upcoming, upcoming + runs[1], upcoming + runs[2], upcoming + runs[3], stride, lines_per_step, 0};
      for (int tile = 0; tile < p.tiles; tile++) {
        ahead.lines_left = count * Weights::kLinesPer32;
        add_tokens<kPaired>(totals + tile * room, Weights{stretch + tile * tile_distance},
                            inputs + s / 8 * p.prepared_tokens + first, tokens, count, ahead);
      }
    }
    for (int tile = 0; tile < p.tiles; tile++) store_totals(p, tile, first, tokens, totals + tile * room);
  }
}

template <WeightType kType, bool kPrefersPairs>
constexpr ProductKernel product_kernel() {
  constexpr bool kPaired = kPrefersPairs && has_four_bit_codes(kType);
  return {sizeof(Input<Format<kType>::kScheme>), prepare<kType, kPaired>, multiply<kType, kPaired>};
}
