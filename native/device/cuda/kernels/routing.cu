#include "device/cuda/kernels/instructions.h"
#include "device/cuda/kernels/routing.h"

namespace rekindle::cuda {
namespace {

constexpr int kMixThreads = 256;

// A block for each row, and a thread for each expert, which counts those that beat it.
__global__ void __launch_bounds__(kMaxExperts) choose_kernel(RoutingArgs a) {
  __shared__ float scores[kMaxExperts], weights[kMaxExperts];
  __shared__ bool chosen[kMaxExperts];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int own = threadIdx.x, row = blockIdx.x, count = a.routing.experts, used = a.routing.used;
  if (a.rows[row].position < 0) {
    if (own < used) a.experts[row * used + own] = a.slots[row * used + own] = -1;
    return;
  }
  // A score that is not a number wins, and so reaches the logits, where it is noticed.
  const float given = own < count ? a.scores[row * count + own] : 0;
  const float score = (__float_as_uint(given) & 0x7fffffff) > 0x7f800000 ? INFINITY : given;
  scores[own] = score;
  __syncthreads();
  int rank = 0;
  float peak = score;
  for (int e = 0; e < count; e++) {
    rank += scores[e] > score || (scores[e] == score && e < own) ? 1 : 0;
    peak = fmaxf(peak, scores[e]);
  }
  chosen[own] = own < count && rank < used;
  weights[own] = chosen[own] || a.routing.softmax_over_all ? expf(score - peak) : 0;
  __syncthreads();
  if (!chosen[own]) return;
  int place = row * used;
  float total = 0;
  for (int e = 0; e < count; e++) total += weights[e], place += chosen[e] && e < own ? 1 : 0;
  a.experts[place] = own, a.shares[place] = weights[own] / total;
}

// One block. The order of an expert's slots is left to chance, since a row's bits do not depend on its place.
__global__ void __launch_bounds__(kMaxExperts) group_kernel(RoutingArgs a) {
  __shared__ int counts[kMaxExperts], first_tiles[kMaxExperts];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int own = threadIdx.x, threads = blockDim.x, choices = a.row_count * a.routing.used;
  const int size = slots_per_tile(a.row_count);
  counts[own] = 0;
  __syncthreads();
  for (int i = own; i < choices; i += threads) {
    if (a.experts[i] >= 0) a.slots[i] = atomicAdd(&counts[a.experts[i]], 1);
  }
  __syncthreads();
  int first = 0, taken = 0;
  for (int e = 0; e < threads; e++) {
    if (e == own) first = taken;
    taken += size == kTileTokens ? ceil_div(counts[e], kTileTokens) : ceil_div(counts[e], 2 * kTileTokens);
  }
  first_tiles[own] = first;
  for (int left = counts[own]; left > 0; left -= size) a.tiles[first++] = {own, min(left, size)};
  for (int tile = taken + own; tile < slot_tile_count(a.routing, a.row_count); tile += threads) a.tiles[tile] = {0, 0};
  __syncthreads();
  for (int i = own; i < choices; i += threads) {
    if (a.experts[i] >= 0) a.slots[i] += first_tiles[a.experts[i]] * size;
  }
}

// Half a warp moves token g of one tile to token h of another.
DEVICE_INLINE void copy_token(const CoarseInput& from, int g, CoarseInput& to, int h, int lane) {
  to.codes[lane / 4][4 * h + lane % 4] = from.codes[lane / 4][4 * g + lane % 4];
  if (lane < 4) to.sums[4 * h + lane] = from.sums[4 * g + lane];
  if (lane == 0) to.scale[h] = from.scale[g];
}

DEVICE_INLINE void copy_token(const FineInput& from, int g, FineInput& to, int h, int lane) {
  to.codes[lane / 4][4 * h + lane % 4] = from.codes[lane / 4][4 * g + lane % 4];
  if (lane < 8) to.scales[lane][h] = from.scales[lane][g];
}

DEVICE_INLINE void copy_token(const HalfInput& from, int g, HalfInput& to, int h, int lane) {
  to.values[lane / 4][4 * h + lane % 4] = from.values[lane / 4][4 * g + lane % 4];
  if (lane == 0) to.scale[h] = from.scale[g];
}

// A block for each choice, and half a warp for each tile along the row.
constexpr int kScatterThreads = 128;
__global__ void __launch_bounds__(kScatterThreads) scatter_kernel(ScatterArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int row = static_cast<int>(blockIdx.x) / a.used, slot = a.slots[blockIdx.x];
  if (slot < 0) return;
  const auto copy = [&]<class Input>(const Input* from, Input* to) {
    const int tiles = to ? a.to.blocks * (kBlock / Input::kValues) : 0;
    for (int tile = threadIdx.x / 16; tile < tiles; tile += kScatterThreads / 16) {
      copy_token(from[row / kTileTokens * tiles + tile], row % kTileTokens, to[slot / kTileTokens * tiles + tile],
                 slot % kTileTokens, threadIdx.x % 16);
    }
  };
  copy(a.from.coarse, a.to.coarse), copy(a.from.fine, a.to.fine), copy(a.from.half, a.to.half);
}

__global__ void __launch_bounds__(kMixThreads) mix_kernel(MixArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int column = blockIdx.x * kMixThreads + threadIdx.x, row = blockIdx.y;
  if (column >= a.width) return;
  float total = 0;
  for (int i = row * a.used; i < (row + 1) * a.used; i++) {
    if (a.slots[i] >= 0)
      total = fmaf(a.shares[i], a.results[static_cast<size_t>(a.slots[i]) * a.width + column], total);
  }
  a.output[static_cast<size_t>(row) * a.width + column] = total;
}

}  // namespace

void launch_route(const Stream& stream, const RoutingArgs& args) {
  const int threads = ceil_div(args.routing.experts, 32) * 32;
  stream.launch(choose_kernel, dim3(args.row_count), threads, args);
  stream.launch(group_kernel, dim3(1), threads, args);
}

void launch_scatter(const Stream& stream, const ScatterArgs& args, int rows) {
  stream.launch(scatter_kernel, dim3(rows * args.used), kScatterThreads, args);
}

void launch_mix(const Stream& stream, const MixArgs& args, int rows) {
  stream.launch(mix_kernel, dim3(ceil_div(args.width, kMixThreads), rows), kMixThreads, args);
}

}  // namespace rekindle::cuda
