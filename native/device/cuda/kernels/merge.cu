// Merges each query's partial results in order, and writes the input of the output projection.
#include <numbers>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/operand_writer.h"
#include "device/cuda/kernels/softmax.h"

namespace rekindle::cuda {
namespace {

// Loads come first: one at a time, their latencies would add up.
template <int kInFlight, int kHead>
DEVICE_INLINE void merge_by(const Partial<kHead>*& partials, int& left, int column, Softmax& softmax, float& total) {
  for (; left >= kInFlight; left -= kInFlight, partials += kInFlight) {
    float sums[kInFlight], peaks[kInFlight], weights[kInFlight];
#pragma unroll
    for (int c = 0; c < kInFlight; c++) {
      sums[c] = partials[c].sum[column], peaks[c] = partials[c].peak, weights[c] = partials[c].weight;
    }
#pragma unroll
    for (int c = 0; c < kInFlight; c++) softmax.merge(peaks[c], weights[c]), total = softmax.blend(total, sums[c]);
  }
}

template <int kHead>
DEVICE_INLINE Partial<kHead>* partials_of(const AttentionArgs& a, const StepRow& row, int head) {
  return static_cast<Partial<kHead>*>(a.partials) + row.first_part * a.heads + head * row.parts;
}

// The round in which the row's segment has its last chunk.
DEVICE_INLINE int last_round(const AttentionArgs& a, const StepRow& row) {
  if (row.parts <= a.round_chunks) return 0;
  return ((row.segment_end - 1) / kChunk - first_visible(row.segment_position, a.window) / kChunk) / a.round_chunks;
}

// Merges what the earlier rounds carried over, then the results of this round.
template <int kHead>
DEVICE_INLINE void merge_round(const AttentionArgs& a, const StepRow& row, const Partial<kHead>* partials, int round,
                               int column, Softmax& softmax, float& total) {
  const Partial<kHead>* carried = partials + a.round_chunks;
  int left = round > 0 ? 1 : 0;
  merge_by<1>(carried, left, column, softmax, total);
  const int newest = a.whole_segments || (a.whole_images && row.is_image) ? row.segment_end - 1 : row.position;
  const int chunks = newest / kChunk + 1 - first_visible(row.segment_position, a.window) / kChunk;
  left = row.parts > 1 ? min(chunks - round * a.round_chunks, a.round_chunks) : 1;
  merge_by<16>(partials, left, column, softmax, total);
  merge_by<3>(partials, left, column, softmax, total);
  merge_by<1>(partials, left, column, softmax, total);
}

// The threads of a head must share a barrier.
template <int kHead>
constexpr int kCarryThreads = kHead > kBlock ? kHead : kBlock;

// A thread for each value, as in the next kernel.
template <int kHead>
__global__ void __launch_bounds__(kCarryThreads<kHead>) carry_kernel(AttentionArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kCarryThreads<kHead> + threadIdx.x, head = at / kHead, column = at % kHead;
  const StepRow row = a.rows[blockIdx.y];
  if (row.position < 0 || a.round >= last_round(a, row)) return;
  Softmax softmax;
  float total = 0;
  if (head < a.heads) merge_round(a, row, partials_of<kHead>(a, row, head), a.round, column, softmax, total);
  // All threads of a head have read the peak and the weight that one of them replaces.
  __syncthreads();
  if (head >= a.heads) return;
  Partial<kHead>& carried = partials_of<kHead>(a, row, head)[a.round_chunks];
  carried.sum[column] = total;
  if (column == 0) carried.peak = softmax.peak, carried.weight = softmax.weight;
}

template <int kHead>
__global__ void __launch_bounds__(kBlock) merge_kernel(AttentionArgs a) {
  __shared__ float4 merged[kBlock / 4];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kBlock + threadIdx.x, head = at / kHead, token = blockIdx.y;
  const StepRow row = a.rows[token];
  float value = 0;
  if (row.position >= 0 && head < a.heads) {
    Softmax softmax;
    merge_round(a, row, partials_of<kHead>(a, row, head), last_round(a, row), at % kHead, softmax, value);
    if (a.sinks) softmax.merge(a.sinks[head] * std::numbers::log2e_v<float>, 1), value = softmax.blend(value, 0);
    value /= softmax.weight;
    if (a.gates) value /= 1 + expf(-a.gates[static_cast<size_t>(token) * a.qkv_stride + at]);
  }
  reinterpret_cast<float*>(merged)[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  float v[8];
  load8(v, reinterpret_cast<const float*>(merged) + 8 * threadIdx.x);
  store_block(v, a.output, token, blockIdx.x);
}

}  // namespace

void launch_carry(const Stream& stream, const AttentionArgs& args, int rows) {
  for_head_size(args.head_size, [&]<int kHead>(std::integral_constant<int, kHead>) {
    constexpr int kThreads = kCarryThreads<kHead>;
    stream.launch(carry_kernel<kHead>, dim3(ceil_div(args.heads * kHead, kThreads), rows), kThreads, args);
  });
}

void launch_merge(const Stream& stream, const AttentionArgs& args, int rows) {
  for_head_size(args.head_size, [&]<int kHead>(std::integral_constant<int, kHead>) {
    stream.launch(merge_kernel<kHead>, dim3(args.output.blocks, rows), kBlock, args);
  });
}

}  // namespace rekindle::cuda
