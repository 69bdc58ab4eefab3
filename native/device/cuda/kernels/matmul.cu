// Tiles add up in order within kGroups fixed groups, and then the groups do. So the bits of a result do not depend
// on the shape of the launch.
#include <algorithm>

#include "device/cuda/kernels/matmul.h"
#include "device/cuda/kernels/shared_arithmetic.h"
#include "device/cuda/kernels/small_weights.h"

namespace rekindle::cuda {
namespace {

// The row and the token, within a warp's share, of the result that this lane holds as `element`.
DEVICE_INLINE int row_of(int element) { return element % 4 / 2 * 8 + static_cast<int>(threadIdx.x % 32 / 4); }
DEVICE_INLINE int token_of(int element) {
  return element / 4 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + element % 2;
}

// Dense blocks that follow each other share their weights. With experts they share their inputs, since those of all
// experts together do not fit in the L2 cache, and the weights of one expert do.
DEVICE_INLINE int token_block(const MatmulArgs& a) { return a.slot_tiles ? blockIdx.y : blockIdx.x; }
DEVICE_INLINE int row_block(const MatmulArgs& a) { return a.slot_tiles ? blockIdx.x : blockIdx.y; }

// The expert of this block's tokens, and how many there are.
template <int kTokens>
DEVICE_INLINE SlotTile find_tokens(const MatmulArgs& a) {
  if (a.waits_first) wait_for_previous_kernel();
  return a.slot_tiles ? a.slot_tiles[blockIdx.y] : SlotTile{0, a.tokens - static_cast<int>(blockIdx.x) * kTokens};
}

// The part that this block works on, and its first row there.
template <int kRows>
DEVICE_INLINE const MatmulPart& find_part(const MatmulArgs& a, int& row) {
  int index = 0;
  row = row_block(a) * kRows;
#pragma unroll
  for (int i = 0; i + 1 < kMaxProjections; i++) {
    if (index == i && row >= a.parts[i].rows) row -= ceil_div(a.parts[i].rows, kRows) * kRows, index++;
  }
  return a.parts[index];
}

// The tiles of 16 rows, as an index into tiles whose type is not known yet.
struct Strip {
  const void* tiles;
  size_t first;
};

DEVICE_INLINE Strip find_strip(const MatmulArgs& a, const MatmulPart& part, SlotTile slots, int row) {
  const int rows_before = a.frames ? 0 : slots.expert * part.rows;
  return {a.frames ? a.frames[slots.expert] + part.frame_offset : part.tiles,
          static_cast<size_t>((rows_before + row) / kTileRows) * a.row_tiles};
}

// Stores the result that this lane holds as `element`, of a share that starts at `first_row`.
template <int kTokens>
DEVICE_INLINE void store(const MatmulArgs& a, const MatmulPart& part, SlotTile slots, int first_row, int element,
                         float value) {
  const int row = first_row + row_of(element);
  if (token_of(element) >= slots.filled || row >= part.rows) return;
  if (part.bias) value += part.bias[slots.expert * part.rows + row];
  part.output[static_cast<size_t>(token_block(a) * kTokens + token_of(element)) * a.output_stride + row] = value;
}

// For few tokens. A block's 8 warps take one group each of the same 16 rows, which fills the chip.
// A row of fewer tiles, as an expert's may be, has a warp for each: empty groups add nothing, and more blocks fit.
template <int kTokenTiles>
struct Narrow {
  static constexpr int kRows = kTileRows, kTokens = kTileTokens * kTokenTiles;
  // 32 tokens would spill within the 128 registers that two resident blocks leave.
  static constexpr int kResident = kTokenTiles > 2 ? 1 : 2;
  static int warps(int row_tiles) { return std::min(row_tiles, kGroups); }

  template <class Tile>
  static DEVICE_INLINE void sum_group(const MatmulArgs& a, const Tile* tiles, int filled,
                                      float (&sums)[4 * kTokenTiles][32]) {
    using Input = typename Tile::Input;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, token = token_block(a) * kTokens;
    const int spread = max(a.row_tiles, kGroups), begin = group_start(warp, spread),
              end = group_start(warp + 1, spread);
    constexpr bool kLoadsAhead = Weights<Tile>::kRoomForTwo;
    Weights<Tile> next;
    next.load(tiles[begin], lane);
    wait_for_previous_kernel();

    float group[kTokenTiles][4] = {};
    // Pointers that move take fewer registers and instructions than an index does.
    const Input* input = static_cast<const Input*>(a.input) + token / 8 * a.row_tiles + begin;
    const Tile* tile = tiles + begin + 1;
#pragma unroll 1
    for (int left = end - begin; left > 0; left--, input++, tile++) {
      const Weights<Tile> current = next;
      if (kLoadsAhead && left > 1) next.load(*tile, lane);
#pragma unroll
      for (int n = 0; n < kTokenTiles; n++) {
        current.accumulate(group[n], Inputs<Input>(input[n * a.row_tiles], lane, 8 * n + lane / 4 < filled), lane);
      }
      if (!kLoadsAhead && left > 1) next.load(*tile, lane);
    }
#pragma unroll
    for (int i = 0; i < 4 * kTokenTiles; i++) sums[i][lane] = group[i / 4][i % 4];
  }

  template <class Input>
  static DEVICE_INLINE void run(const MatmulArgs& a) {
    __shared__ float groups[kGroups][4 * kTokenTiles][32];
    int row;
    const MatmulPart& part = find_part<kRows>(a, row);
    const SlotTile slots = find_tokens<kTokens>(a);
    if (slots.filled == 0) return;
    const Strip strip = find_strip(a, part, slots, row);
    visit_tile(Tag<Input>{}, part.type, [&]<class Tile>(Tag<Tile>) {
      sum_group(a, static_cast<const Tile*>(strip.tiles) + strip.first, slots.filled, groups[threadIdx.x / 32]);
    });
    __syncthreads();
    const int warps = blockDim.x / 32;
#pragma unroll 1
    for (unsigned at = threadIdx.x; at < 4 * kTokenTiles * 32; at += blockDim.x) {
      const int element = at / 32;
      float total = 0;
#pragma unroll
      for (int g = 0; g < kGroups; g++) total += g < warps ? groups[g][element][at % 32] : 0;
      store<kTokens>(a, part, slots, row, element, total);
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
      const Input* from = static_cast<const Input*>(a.input) + (token_block(a) * kTokenTiles + warp) * a.row_tiles + b;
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
    const SlotTile slots = find_tokens<kTokens>(a);
    if (slots.filled == 0) return;
    // A warp past the last row is still needed for staging. It repeats the last tiles and stores nothing.
    const Strip strip = find_strip(a, part, slots, min(row, part.rows - 1));
    float total[kTokenTiles][4] = {};
    visit_tile(Tag<Input>{}, part.type, [&]<class Tile>(Tag<Tile>) {
      sum_row(a, static_cast<const Tile*>(strip.tiles) + strip.first, staged, total);
    });
#pragma unroll
    for (int i = 0; i < 4 * kTokenTiles; i++) {
      store<kTokens>(a, part, slots, row, i, total[i / 4][i % 4]);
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
  const int token_blocks = ceil_div(args.tokens, Shape::kTokens);
  const dim3 grid = args.slot_tiles != nullptr ? dim3(row_blocks, token_blocks) : dim3(token_blocks, row_blocks);
  stream.launch(matmul_kernel<Shape, Input>, grid, 32 * Shape::warps(args.row_tiles), args);
}

}  // namespace

template <class Input>
void launch_matmul(const Stream& stream, MatmulArgs args, const CudaSwitches& switches) {
  const bool has_experts = args.slot_tiles != nullptr;
  // Which expert's weights to fetch is a result of the previous kernel.
  args.waits_first = has_experts || !switches.weight_prefetch;
  const int tokens = has_experts ? args.slots_per_tile : args.tokens;
  if (tokens <= Narrow<1>::kTokens) return launch_as<Narrow<1>, Input>(stream, args);
  if (tokens <= Narrow<2>::kTokens) return launch_as<Narrow<2>, Input>(stream, args);
  if (has_experts || tokens > Wide::kTokens) return launch_as<Wide, Input>(stream, args);
  switches.matmul_32 ? launch_as<Narrow<4>, Input>(stream, args) : launch_as<Narrow<2>, Input>(stream, args);
}

template void launch_matmul<CoarseInput>(const Stream&, MatmulArgs, const CudaSwitches&);
template void launch_matmul<FineInput>(const Stream&, MatmulArgs, const CudaSwitches&);
template void launch_matmul<HalfInput>(const Stream&, MatmulArgs, const CudaSwitches&);

}  // namespace rekindle::cuda
