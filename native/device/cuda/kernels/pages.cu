// The kernels that write KV pages.
#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/operand_writer.h"

namespace rekindle::cuda {
namespace {

constexpr int kHeadsPerBlock = 4;
constexpr int kCopyThreads = 256;

// A warp for each head of the queries, keys and values. A lane holds whole pairs of the rotation.
template <int kHead>
__global__ void __launch_bounds__(32 * kHeadsPerBlock) rotate_store_kernel(AttentionArgs a) {
  constexpr int kHeld = kHead / 32;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int lane = threadIdx.x % 32, head = blockIdx.x * kHeadsPerBlock + threadIdx.x / 32, token = blockIdx.y;
  if (head >= a.heads + 2 * a.kv_heads) return;
  const auto pair_of = [&](int i) { return 32 * (i / 2) + lane; };
  const auto index_of = [&](int i) {
    return a.adjacent_pairs ? 2 * pair_of(i) + i % 2 : pair_of(i) + i % 2 * kHead / 2;
  };
  float v[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; i++) v[i] = a.qkv[static_cast<size_t>(token) * a.qkv_stride + head * kHead + index_of(i)];

  const StepRow row = a.rows[token];
  if (row.position < 0) return;
  const int slot = row.position % kPageTokens;
  const size_t page = a.tables[row.table + a.page_groups * (row.position / kPageTokens)];
  Page<kHead>* pages = static_cast<Page<kHead>*>(a.pages) + page * a.kv_heads;
  if (head >= a.heads + a.kv_heads) {
#pragma unroll
    for (int i = 0; i < kHeld; i++) pages[head - a.heads - a.kv_heads].values[index_of(i)][slot] = to_half(v[i]);
    return;
  }

  if (const float* gain = head < a.heads ? a.query_gain : a.key_gain) {
    float squares = 0;
#pragma unroll
    for (const float value : v) squares = fmaf(value, value, squares);
    const float scale = 1 / sqrtf(warp_sum(squares) / kHead + a.epsilon);
#pragma unroll
    for (int i = 0; i < kHeld; i++) v[i] *= scale * gain[index_of(i)];
  }
  uint16_t* target = head < a.heads ? a.queries + (static_cast<size_t>(token) * a.heads + head) * kHead
                                    : pages[head - a.heads].keys[slot];
#pragma unroll
  for (int i = 0; i < kHeld; i += 2) {
    const float2 r =
        a.rotation ? a.rotation[static_cast<size_t>(row.position) * (kHead / 2) + pair_of(i)] : float2{1, 0};
    target[index_of(i)] = to_half(v[i] * r.x - v[i + 1] * r.y);
    target[index_of(i + 1)] = to_half(v[i] * r.y + v[i + 1] * r.x);
  }
}

__global__ void __launch_bounds__(kCopyThreads) copy_page_kernel(CopyPageArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kCopyThreads + threadIdx.x;
  if (at < a.count) a.to[blockIdx.y * a.layer_stride + at] = a.from[blockIdx.y * a.layer_stride + at];
}

}  // namespace

void launch_rotate_store(const Stream& stream, const AttentionArgs& args, int rows) {
  const dim3 grid(ceil_div(args.heads + 2 * args.kv_heads, kHeadsPerBlock), rows);
  const auto kernel = args.head_size == 64 ? rotate_store_kernel<64> : rotate_store_kernel<128>;
  stream.launch(kernel, grid, 32 * kHeadsPerBlock, args);
}

void launch_copy_page(const Stream& stream, const CopyPageArgs& args, int layers) {
  stream.launch(copy_page_kernel, dim3(ceil_div(args.count, kCopyThreads), layers), kCopyThreads, args);
}

}  // namespace rekindle::cuda
