#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/operand_writer.h"
#include "device/cuda/kernels/tower.h"

namespace rekindle::cuda {
namespace {

constexpr int kClampThreads = 256;

// A warp for each row, which it reads three times.
__global__ void __launch_bounds__(32) layer_norm_kernel(LayerNormArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  float* row = a.rows + static_cast<size_t>(blockIdx.x) * a.width;
  float sum = 0, squares = 0;
  for (int at = threadIdx.x; at < a.width; at += 32) sum += row[at];
  const float mean = a.bias ? warp_sum(sum) / static_cast<float>(a.width) : 0;
  for (int at = threadIdx.x; at < a.width; at += 32) squares = fmaf(row[at] - mean, row[at] - mean, squares);
  const float scale = 1 / sqrtf(warp_sum(squares) / static_cast<float>(a.width) + a.epsilon);
  const auto normed = [&](int at) {
    return a.bounds.clamp((row[at] - mean) * scale * a.gain[at] + (a.bias ? a.bias[at] : 0));
  };

  // In place, a lane writes only what it alone has read.
  for (int at = threadIdx.x; a.output.blocks == 0 && at < a.width; at += 32) row[at] = normed(at);
  for (int block = 0; block < a.output.blocks; block++) {
    const int at = block * kBlock + 8 * threadIdx.x;
    float v[8];
#pragma unroll
    for (int i = 0; i < 8; i++) v[i] = at < a.width ? normed(at + i) : 0;
    store_block(v, a.output, blockIdx.x, block);
  }
}

DEVICE_INLINE float activated(float x, TowerActivation activation) {
  if (activation == TowerActivation::kNone) return x;
  const float sign =
      activation == TowerActivation::kGelu ? erff(x * 0.70710678F) : tanhf(0.79788456F * (x + 0.044715F * x * x * x));
  return x * (1 + sign) / 2;
}

// A warp for each block of the output.
__global__ void __launch_bounds__(32) activate_kernel(ActivateArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kBlock + 8 * threadIdx.x;
  float v[8] = {};
  if (at < a.width) {
    const size_t first = static_cast<size_t>(blockIdx.y) * a.width + at;
    load8(v, a.rows + first);
#pragma unroll
    for (int i = 0; i < 8; i++)
      v[i] = a.bounds.clamp(activated(v[i], a.activation) * (a.factors ? a.factors[first + i] : 1));
  }
  store_block(v, a.output, blockIdx.y, blockIdx.x);
}

__global__ void __launch_bounds__(kClampThreads) clamp_kernel(ClampArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kClampThreads + threadIdx.x;
  if (at < a.count) a.values[at] = a.bounds.clamp(a.values[at]);
}

// In the next two kernels, a block has one head of one row, and a thread one value of it.
DEVICE_INLINE float rotated(const PatchArgs& a, const float* head) {
  const int at = threadIdx.x, pairs = a.head_size / 2;
  if (at >= a.head_size) return 0;
  if (!a.angles) return head[at];
  const int apart = a.pair_distance, pair = at / (2 * apart) * apart + at % apart;
  const float* angles = a.angles + static_cast<size_t>(blockIdx.y) * a.head_size;
  const bool second = at / apart % 2 == 1;
  return head[at] * angles[pair] + (second ? head[at - apart] : -head[at + apart]) * angles[pairs + pair];
}

template <int kHead>
__global__ void __launch_bounds__(kHead) store_patches_kernel(PatchArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = threadIdx.x, position = a.position + blockIdx.y, slot = position % kPageTokens;
  const size_t head = (static_cast<size_t>(blockIdx.y) * a.heads + blockIdx.x) * a.head_size;
  auto& page = static_cast<HalfPage<kHead>*>(a.pages)[(position / kPageTokens + 1) * a.heads + blockIdx.x];
  page.keys[slot][at] = to_half(rotated(a, a.rows + head));
  page.values[at][slot] = to_half(at < a.head_size ? a.values[head + at] : 0);
}

__global__ void __launch_bounds__(128) place_queries_kernel(PatchArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const size_t head = static_cast<size_t>(blockIdx.y) * a.heads + blockIdx.x;
  // Attention scales by the padded size.
  const float scale = sqrtf(static_cast<float>(a.padded_size) / static_cast<float>(a.head_size));
  a.queries[head * a.padded_size + threadIdx.x] = to_half(scale * rotated(a, a.rows + head * a.head_size));
  if (head == 0 && threadIdx.x == 0) *a.segment = {0, static_cast<int>(gridDim.y), a.position, 0, 0, 1};
}

// A warp for each block of the output. A lane's 8 values lie in one head.
template <int kHead>
__global__ void __launch_bounds__(32) finish_patches_kernel(PatchArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kBlock + 8 * threadIdx.x, head = at / a.head_size;
  float v[8] = {};
  if (head < a.heads) {
    const Partial<kHead>& partial = static_cast<const Partial<kHead>*>(a.partials)[blockIdx.y * a.heads + head];
    load8(v, partial.sum + at % a.head_size);
#pragma unroll
    for (float& value : v) value = a.bounds.clamp(value / partial.weight);
  }
  store_block(v, a.output, blockIdx.y, blockIdx.x);
}

}  // namespace

void launch_layer_norm(const Stream& stream, const LayerNormArgs& args, int rows) {
  stream.launch(layer_norm_kernel, dim3(rows), 32, args);
}

void launch_activate(const Stream& stream, const ActivateArgs& args, int rows) {
  stream.launch(activate_kernel, dim3(args.output.blocks, rows), 32, args);
}

void launch_clamp(const Stream& stream, const ClampArgs& args) {
  stream.launch(clamp_kernel, dim3(ceil_div(args.count, kClampThreads)), kClampThreads, args);
}

void launch_store_patches(const Stream& stream, const PatchArgs& args, int rows) {
  const auto kernel = args.padded_size == 64 ? store_patches_kernel<64> : store_patches_kernel<128>;
  stream.launch(kernel, dim3(args.heads, rows), args.padded_size, args);
}

void launch_place_queries(const Stream& stream, const PatchArgs& args, int rows) {
  stream.launch(place_queries_kernel, dim3(args.heads, rows), args.padded_size, args);
}

void launch_finish_patches(const Stream& stream, const PatchArgs& args, int rows) {
  const auto kernel = args.padded_size == 64 ? finish_patches_kernel<64> : finish_patches_kernel<128>;
  stream.launch(kernel, dim3(args.output.blocks, rows), 32, args);
}

}  // namespace rekindle::cuda
