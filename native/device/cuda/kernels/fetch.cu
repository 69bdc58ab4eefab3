#include "device/cuda/kernels/fetch.h"
#include "device/cuda/kernels/instructions.h"

namespace rekindle::cuda {
namespace {

// A read over the bus takes a microsecond or two, so each thread keeps several in flight.
constexpr int kFetchThreads = 256, kInFlight = 4, kPiece = kFetchThreads * kInFlight;
constexpr int kFetchBlocks = 4;  // for each multiprocessor
constexpr int kCollectThreads = 256;

// The frames that this step does not use, from the least recently used. Returns their number.
DEVICE_INLINE int rank_victims(const AdmitArgs& a, uint64_t now, int (&victims)[kMaxExperts]) {
  __shared__ uint64_t ages[kMaxExperts];
  const int own = threadIdx.x;
  const uint64_t age = own < a.frame_count ? a.tables->used_at[own] : now;
  ages[own] = age;
  const int count = __syncthreads_count(age != now);
  int rank = 0;
  for (int frame = 0; frame < a.frame_count; frame++)
    rank += ages[frame] < age || (ages[frame] == age && frame < own) ? 1 : 0;
  if (age != now) victims[rank] = own;
  __syncthreads();
  return count;
}

DEVICE_INLINE void hand_to_cpu(const AdmitArgs& a, const bool (&for_cpu)[kMaxExperts]) {
  for (int tile = threadIdx.x; tile < a.tile_count; tile += blockDim.x) {
    if (for_cpu[a.tiles[tile].expert]) a.tiles[tile].filled = 0;
  }
  for (int i = threadIdx.x; i < a.choice_count; i += blockDim.x)
    a.host_choices[i] = a.choices[i] = a.choices[i] >= 0 && for_cpu[a.choices[i]] ? a.choices[i] : -1;
}

// One block, with a thread for each expert.
__global__ void __launch_bounds__(kMaxExperts) admit_kernel(AdmitArgs a) {
  __shared__ bool in_use[kMaxExperts];
  __shared__ bool missed[kMaxExperts];
  __shared__ bool for_cpu[kMaxExperts];
  __shared__ int victims[kMaxExperts];
  let_next_kernel_start();
  wait_for_previous_kernel();
  FrameTables& tables = *a.tables;
  const int own = threadIdx.x;
  const uint64_t now = tables.clock + 1;
  in_use[own] = false;
  __syncthreads();
  for (int tile = own; tile < a.tile_count; tile += blockDim.x) {
    if (a.tiles[tile].filled > 0) in_use[a.tiles[tile].expert] = true;
  }
  __syncthreads();

  int frame = in_use[own] ? tables.frame_of[own] : -1;
  const bool hit = frame >= 0, miss = in_use[own] && !hit;
  if (hit && a.fills_cache) tables.used_at[frame] = now;
  missed[own] = miss;
  const int hits = __syncthreads_count(hit), misses = __syncthreads_count(miss);
  const int victim_count = rank_victims(a, now, victims);

  int place = 0;
  for (int expert = 0; expert < own; expert++) place += missed[expert] ? 1 : 0;
  const int kept = min(static_cast<int>(ceilf(a.fetched_share * static_cast<float>(misses))), misses);
  // The misses take turns to come first, or the experts with high indices would seldom enter the cache.
  if (kept < misses) place = static_cast<int>((static_cast<uint32_t>(now) + place) % static_cast<uint32_t>(misses));
  const bool is_fetched = miss && place < kept;
  if (is_fetched && a.fills_cache && place < victim_count) {
    frame = victims[place];
    tables.frame_of[tables.owner[frame]] = -1;
    tables.owner[frame] = own, tables.frame_of[own] = frame, tables.used_at[frame] = now;
  }
  std::byte* address = frame >= 0 ? a.frames + frame * a.frame_bytes : a.staging + own * a.frame_bytes;
  a.admissions->frames[own] = address;
  if (is_fetched) a.admissions->copies[place] = {address, own};
  for_cpu[own] = miss && !is_fetched;
  __syncthreads();

  if (a.fetched_share < 1) hand_to_cpu(a, for_cpu);
  if (own != 0) return;
  tables.clock = now, a.admissions->copy_count = kept;
  a.traffic.published->hits = a.traffic.totals->hits += hits;
  a.traffic.published->misses = a.traffic.totals->misses += misses;
}

DEVICE_INLINE void copy_piece(const uint4* from, uint4* to, int count) {
  uint4 loaded[kInFlight] = {};
#pragma unroll
  for (int i = 0; i < kInFlight; i++) {
    if (const int at = i * kFetchThreads + threadIdx.x; at < count) loaded[i] = load_streaming(from + at);
  }
#pragma unroll
  for (int i = 0; i < kInFlight; i++) {
    if (const int at = i * kFetchThreads + threadIdx.x; at < count) to[at] = loaded[i];
  }
}

// A fixed grid strides over the pieces of all copies.
__global__ void __launch_bounds__(kFetchThreads) fetch_kernel(const __grid_constant__ FetchArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int copies = a.admissions ? a.admissions->copy_count : 1;
  int pieces = 0;
  uint64_t vectors = 0;
#pragma unroll
  for (const FetchSource& source : a.sources) pieces += ceil_div(source.count, kPiece), vectors += source.count;
  if (blockIdx.x == 0 && threadIdx.x == 0 && copies > 0)
    a.traffic.published->fetched_bytes = a.traffic.totals->fetched_bytes += copies * vectors * sizeof(uint4);

  for (int index = blockIdx.x; index < copies * pieces; index += gridDim.x) {
    const ExpertCopy copy = a.admissions ? a.admissions->copies[index / pieces] : ExpertCopy{a.to, 0};
    auto* to = reinterpret_cast<uint4*>(copy.to);
    int piece = index % pieces, part = 0;
    for (; piece >= ceil_div(a.sources[part].count, kPiece); part++)
      piece -= ceil_div(a.sources[part].count, kPiece), to += a.sources[part].count;
    const auto [tiles, count] = a.sources[part];
    const int first = piece * kPiece;
    copy_piece(tiles + static_cast<size_t>(copy.expert) * count + first, to + first, count - first);
  }
}

__global__ void __launch_bounds__(kCollectThreads) collect_kernel(CollectArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int column = blockIdx.y * kCollectThreads + threadIdx.x;
  const size_t row = blockIdx.x;
  if (column >= a.width || (a.choices && a.choices[row] < 0)) return;
  const float value = a.from[row * a.from_stride + column];
  a.to[(a.slots ? a.slots[row] : row) * a.to_stride + column] = a.bias ? value + a.bias[column] : value;
}

}  // namespace

void launch_admit(const Stream& stream, const AdmitArgs& args) {
  stream.launch(admit_kernel, dim3(1), ceil_div(args.experts, 32) * 32, args);
}

void launch_fetch(const Stream& stream, const FetchArgs& args, int multiprocessors) {
  stream.launch(fetch_kernel, dim3(kFetchBlocks * multiprocessors), kFetchThreads, args);
  stream.fence();
}

void launch_collect(const Stream& stream, const CollectArgs& args, int rows) {
  stream.launch(collect_kernel, dim3(rows, ceil_div(args.width, kCollectThreads)), kCollectThreads, args);
}

}  // namespace rekindle::cuda
