// Tiles add up in order within kGroups fixed groups, and then the groups do. So the bits of a result do not depend
// on the shape of the launch.
#include <algorithm>

#include "device/cuda/kernels/matmul.h"
#include "device/cuda/kernels/weights.h"

namespace rekindle::cuda {
namespace {

constexpr int kGroups = 8;

DEVICE_INLINE int group_start(int group, int tiles) { return group * tiles / kGroups; }

// The row and the token, within a warp's share, of the result that this lane holds as `element`.
DEVICE_INLINE int row_of(int element) { return element % 4 / 2 * 8 + static_cast<int>(threadIdx.x % 32 / 4); }
DEVICE_INLINE int token_of(int element) {
  return element / 4 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + element % 2;
}

DEVICE_INLINE void store(const MatmulArgs& a, const MatmulPart& part, int row, int token, float value, int expert = 0) {
  if (token >= a.tokens || row >= part.rows) return;
  if (part.bias) value += part.bias[expert * part.rows + row];
  part.output[static_cast<size_t>(token) * a.output_stride + row] = value;
}

// The part that this block works on, and its first row there.
template <int kRows>
DEVICE_INLINE const MatmulPart& find_part(const MatmulArgs& a, int& row) {
  int index = 0;
  row = static_cast<int>(blockIdx.y) * kRows;
#pragma unroll
  for (int i = 0; i + 1 < kMaxProjections; i++) {
    if (index == i && row >= a.parts[i].rows) row -= ceil_div(a.parts[i].rows, kRows) * kRows, index++;
  }
  return a.parts[index];
}

// For few tokens. A block's 8 warps take one group each of the same 16 rows, which fills the chip.
// A row of fewer tiles, as an expert's may be, has a warp for each: empty groups add nothing, and more blocks fit.
template <int kTokenTiles>
struct Narrow {
  static constexpr int kRows = kTileRows, kTokens = kTileTokens * kTokenTiles, kResident = 2;
  static int warps(int row_tiles) { return std::min(row_tiles, kGroups); }

  template <class Tile>
  static DEVICE_INLINE void sum_group(const MatmulArgs& a, const Tile* tiles, int filled,
                                      float (&sums)[4 * kTokenTiles][32]) {
    using Input = typename Tile::Input;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, token = blockIdx.x * kTokens;
    const int spread = max(a.row_tiles, kGroups), begin = group_start(warp, spread),
              end = group_start(warp + 1, spread);
    constexpr bool kLoadsAhead = Weights<Tile>::kRoomForTwo;
    Weights<Tile> next;
    next.load(tiles[begin], lane);
    wait_for_previous_kernel();

    float group[kTokenTiles][4] = {};
#pragma unroll 1
    for (int b = begin; b < end; b++) {
      const Weights<Tile> current = next;
      if (kLoadsAhead && b + 1 < end) next.load(tiles[b + 1], lane);
#pragma unroll
      for (int n = 0; n < kTokenTiles; n++) {
        const Input& input = static_cast<const Input*>(a.input)[(token / 8 + n) * a.row_tiles + b];
        current.accumulate(group[n], Inputs<Input>(input, lane, 8 * n + lane / 4 < filled), lane);
      }
      if (!kLoadsAhead && b + 1 < end) next.load(tiles[b + 1], lane);
    }
#pragma unroll
    for (int i = 0; i < 4 * kTokenTiles; i++) sums[i][lane] = group[i / 4][i % 4];
  }

  template <class Input>
  static DEVICE_INLINE void run(const MatmulArgs& a) {
    __shared__ float groups[kGroups][4 * kTokenTiles][32];
    int row;
    const MatmulPart& part = find_part<kRows>(a, row);
    SlotTile slots{0, a.tokens - static_cast<int>(blockIdx.x) * kTokens};
    if (a.slot_tiles) {
      wait_for_previous_kernel();
      slots = a.slot_tiles[blockIdx.x];
      if (slots.filled == 0) return;
    }
    const size_t first = static_cast<size_t>((slots.expert * part.rows + row) / kTileRows) * a.row_tiles;
    visit_tile(Tag<Input>{}, part.type, [&]<class Tile>(Tag<Tile>) {
      sum_group(a, static_cast<const Tile*>(part.tiles) + first, slots.filled, groups[threadIdx.x / 32]);
    });
    __syncthreads();
    const int warps = blockDim.x / 32;
#pragma unroll 1
    for (unsigned at = threadIdx.x; at < 4 * kTokenTiles * 32; at += blockDim.x) {
      const int element = at / 32;
      float total = 0;
#pragma unroll
      for (int g = 0; g < kGroups; g++) total += g < warps ? groups[g][element][at % 32] : 0;
      if (token_of(element) >= slots.filled) continue;
      store(a, part, row + row_of(element), blockIdx.x * kTokens + token_of(element), total, slots.expert);
    }
  }
};

// For a prompt. Each warp takes 16 rows through all groups, and the warps share staged inputs.
struct Wide {
  static constexpr int kTokenTiles = 8, kRows = kTileRows * kGroups, kTokens = kOperandTokens, kResident = 1;
  static_assert(kTokens == kTileTokens * kTokenTiles && kTokenTiles == kGroups, "each warp stages one input tile");
  static int warps(int /*row_tiles*/) { return kGroups; }

  template <class Tile, class Input>
  static DEVICE_INLINE void sum_row(const MatmulArgs& a, const Tile* tiles, Input (&staged)[2][kTokenTiles],
                                    float (&total)[kTokenTiles][4]) {
    constexpr int kVectors = sizeof(Input) / sizeof(uint4);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const auto stage = [&](int b) {
      const Input* from = static_cast<const Input*>(a.input) + (blockIdx.x * kTokenTiles + warp) * a.row_tiles + b;
#pragma unroll
      for (int i = 0; i < kVectors; i += 32) {
        if (i + lane >= kVectors) continue;
        copy_async(reinterpret_cast<uint4*>(&staged[b % 2][warp]) + i + lane,
                   reinterpret_cast<const uint4*>(from) + i + lane);
      }
    };
    Weights<Tile> next;
    next.load(tiles[0], lane);
    wait_for_previous_kernel();
    stage(0);

#pragma unroll 1
    for (int g = 0, b = 0; g < kGroups; g++) {
      float group[kTokenTiles][4] = {};
      for (const int end = group_start(g + 1, a.row_tiles); b < end; b++) {
        wait_for_copies();
        __syncthreads();
        const Weights<Tile> current = next;
        if (b + 1 < a.row_tiles) stage(b + 1), next.load(tiles[b + 1], lane);
#pragma unroll
        for (int n = 0; n < kTokenTiles; n++) {
          current.accumulate(group[n], Inputs<Input>(staged[b % 2][n], lane, true), lane);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kTokenTiles; i++) total[i / 4][i % 4] += group[i / 4][i % 4];
    }
  }

  template <class Input>
  static DEVICE_INLINE void run(const MatmulArgs& a) {
    __shared__ Input staged[2][kTokenTiles];
    int row;
    const MatmulPart& part = find_part<kRows>(a, row);
    row += static_cast<int>(threadIdx.x / 32) * kTileRows;
    // A warp past the last row is still needed for staging. It repeats the last tiles and stores nothing.
    const size_t first = static_cast<size_t>(min(row, part.rows - 1) / kTileRows) * a.row_tiles;
    float total[kTokenTiles][4] = {};
    visit_tile(Tag<Input>{}, part.type,
               [&]<class Tile>(Tag<Tile>) { sum_row(a, static_cast<const Tile*>(part.tiles) + first, staged, total); });
#pragma unroll
    for (int i = 0; i < 4 * kTokenTiles; i++) {
      store(a, part, row + row_of(i), blockIdx.x * kTokens + token_of(i), total[i / 4][i % 4]);
    }
  }
};

// __grid_constant__ lets the parts be indexed where they lie, and not in a copy in local memory.
template <class Shape, class Input>
__global__ void __launch_bounds__(32 * kGroups, Shape::kResident) matmul_kernel(const __grid_constant__ MatmulArgs a) {
  let_next_kernel_start();
  Shape::template run<Input>(a);
}

template <class Shape, class Input>
void launch_as(const Stream& stream, const MatmulArgs& args) {
  int row_blocks = 0;
  for (const MatmulPart& part : args.parts) row_blocks += ceil_div(part.rows, Shape::kRows);
  const dim3 grid(ceil_div(args.tokens, Shape::kTokens), row_blocks);
  stream.launch(matmul_kernel<Shape, Input>, grid, 32 * Shape::warps(args.row_tiles), args);
}

}  // namespace

template <class Input>
void launch_matmul(const Stream& stream, const MatmulArgs& args) {
  const int tokens = args.slot_tiles != nullptr ? args.slots_per_tile : args.tokens;
  if (tokens <= Narrow<1>::kTokens) return launch_as<Narrow<1>, Input>(stream, args);
  if (tokens <= Wide::kTokens) return launch_as<Narrow<2>, Input>(stream, args);
  launch_as<Wide, Input>(stream, args);
}

template void launch_matmul<CoarseInput>(const Stream&, const MatmulArgs&);
template void launch_matmul<FineInput>(const Stream&, const MatmulArgs&);
template void launch_matmul<HalfInput>(const Stream&, const MatmulArgs&);

}  // namespace rekindle::cuda
