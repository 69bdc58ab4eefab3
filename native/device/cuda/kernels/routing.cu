#include "device/cuda/kernels/instructions.h"
#include "device/cuda/kernels/routing.h"

namespace rekindle::cuda {
namespace {

constexpr int kScatterThreads = 128;
constexpr int kMixThreads = 256;

struct Choice {
  int place;  // among the row's experts; negative if this thread's was not chosen
  float share;
};

// A thread for each expert, which counts those that beat it.
DEVICE_INLINE Choice choose(const RoutingArgs& a, int row) {
  __shared__ float scores[kMaxExperts];
  __shared__ float weights[kMaxExperts];
  __shared__ bool chosen[kMaxExperts];
  const int own = threadIdx.x, count = a.routing.experts, used = a.routing.used;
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
  if (!chosen[own]) return {-1, 0};
  int place = 0;
  float total = 0;
  for (int e = 0; e < count; e++) total += weights[e], place += chosen[e] && e < own ? 1 : 0;
  return {place, weights[own] / total * (a.scales ? a.scales[own] : 1)};
}

// A block for each row.
__global__ void __launch_bounds__(kMaxExperts) choose_kernel(RoutingArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int own = threadIdx.x, row = blockIdx.x, first = row * a.routing.used;
  if (a.rows[row].position < 0) {
    if (own < a.routing.used) a.experts[first + own] = a.slots[first + own] = -1;
    return;
  }
  const Choice choice = choose(a, row);
  if (choice.place >= 0) a.experts[first + choice.place] = own, a.shares[first + choice.place] = choice.share;
}

// One block. The order of an expert's slots is left to chance, since a row's bits do not depend on its place.
__global__ void __launch_bounds__(kMaxExperts) group_kernel(RoutingArgs a) {
  __shared__ int counts[kMaxExperts];  // of each expert's slots, and then of its tiles
  __shared__ int first_tiles[kMaxExperts];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int own = threadIdx.x, threads = blockDim.x, choices = a.row_count * a.routing.used;
  const int size = a.slots_per_tile, tile_count = slot_tile_count(a.routing, a.row_count, size);
  counts[own] = 0;
  __syncthreads();
  for (int i = own; i < choices; i += threads) {
    if (a.experts[i] >= 0) a.slots[i] = atomicAdd(&counts[a.experts[i]], 1);
  }
  __syncthreads();
  const int filled = counts[own];
  counts[own] = ceil_div(filled, size);
  __syncthreads();
  int first = 0, taken = 0;
  for (int e = 0; e < threads; e++) {
    if (e == own) first = taken;
    taken += counts[e];
  }
  first_tiles[own] = first;
  for (int left = filled; left > 0; left -= size) a.tiles[first++] = {own, min(left, size)};
  for (int tile = taken + own; tile < tile_count; tile += threads) a.tiles[tile] = {0, 0};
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

// Half a warp for each tile along the row.
DEVICE_INLINE void copy_row(const RoutingArgs& a, int row, int slot) {
  const auto copy = [&]<class Input>(const Input* from, Input* to) {
    const int tiles = to ? a.to.blocks * (kBlock / Input::kValues) : 0;
    for (int tile = threadIdx.x / 16; tile < tiles; tile += blockDim.x / 16) {
      copy_token(from[row / kTileTokens * tiles + tile], row % kTileTokens, to[slot / kTileTokens * tiles + tile],
                 slot % kTileTokens, threadIdx.x % 16);
    }
  };
  copy(a.from.coarse, a.to.coarse), copy(a.from.fine, a.to.fine), copy(a.from.half, a.to.half);
}

// A block for each choice.
__global__ void __launch_bounds__(kScatterThreads) scatter_kernel(RoutingArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int slot = a.slots[blockIdx.x];
  if (slot >= 0) copy_row(a, static_cast<int>(blockIdx.x) / a.routing.used, slot);
}

// A row alone needs no sorting: its i-th expert gets tile i. So block i does the work of all three kernels for it.
__global__ void __launch_bounds__(kMaxExperts) route_one_kernel(RoutingArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int place = blockIdx.x, slot = place * a.slots_per_tile;
  copy_row(a, 0, slot);
  const Choice choice = choose(a, 0);
  if (choice.place != place) return;
  a.tiles[place] = {static_cast<int>(threadIdx.x), 1}, a.slots[place] = slot, a.shares[place] = choice.share;
  a.experts[place] = static_cast<int>(threadIdx.x);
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
  if (args.row_count == 1) return stream.launch(route_one_kernel, dim3(args.routing.used), threads, args);
  stream.launch(choose_kernel, dim3(args.row_count), threads, args);
  stream.launch(group_kernel, dim3(1), threads, args);
  stream.launch(scatter_kernel, dim3(args.row_count * args.routing.used), kScatterThreads, args);
}

void launch_mix(const Stream& stream, const MixArgs& args, int rows) {
  stream.launch(mix_kernel, dim3(ceil_div(args.width, kMixThreads), rows), kMixThreads, args);
}

}  // namespace rekindle::cuda
