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

// A thread for each value.
template <int kHead>
__global__ void __launch_bounds__(kBlock) merge_kernel(AttentionArgs a) {
  __shared__ float4 merged[kBlock / 4];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kBlock + threadIdx.x, head = at / kHead, token = blockIdx.y;
  const StepRow row = a.rows[token];
  float value = 0;
  if (row.position >= 0 && head < a.heads) {
    const auto* partials = static_cast<const Partial<kHead>*>(a.partials) + row.first_part * a.heads + head * row.parts;
    const int end = a.whole_segments ? row.parts : row.position / kChunk + 1;
    int left = row.parts > 1 ? end - first_visible(row.segment_position, a.window) / kChunk : 1;
    Softmax softmax;
    merge_by<16>(partials, left, at % kHead, softmax, value);
    merge_by<3>(partials, left, at % kHead, softmax, value);
    merge_by<1>(partials, left, at % kHead, softmax, value);
    if (a.sinks) softmax.merge(a.sinks[head] * std::numbers::log2e_v<float>, 1), value = softmax.blend(value, 0);
    value /= softmax.weight;
    if (a.gated) {
      value /= 1 + expf(-a.qkv[static_cast<size_t>(token) * a.qkv_stride + (a.heads + 2 * a.kv_heads) * kHead + at]);
    }
  }
  reinterpret_cast<float*>(merged)[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  float v[8];
  load8(v, reinterpret_cast<const float*>(merged) + 8 * threadIdx.x);
  store_block(v, a.output, token, blockIdx.x);
}

}  // namespace

void launch_merge(const Stream& stream, const AttentionArgs& args, int rows) {
  const auto kernel = args.head_size == 64 ? merge_kernel<64> : merge_kernel<128>;
  stream.launch(kernel, dim3(args.output.blocks, rows), kBlock, args);
}

}  // namespace rekindle::cuda
