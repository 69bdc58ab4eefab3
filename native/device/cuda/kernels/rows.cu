#include <algorithm>

#include "device/cuda/kernels/operand_writer.h"
#include "device/cuda/kernels/rows.h"
#include "device/cuda/kernels/shared_arithmetic.h"

namespace rekindle::cuda {
namespace {

constexpr int kMaxNormThreads = 1024;
constexpr int kGluThreads = 64;
constexpr int kCopyThreads = 256;

DEVICE_INLINE void load8_or_zeros(float (&v)[8], const float* row, int at, int width) {
#pragma unroll
  for (float& value : v) value = 0;
  if (at < width) load8(v, row + at);
}

DEVICE_INLINE void store8(const float (&v)[8], float* to) {
  reinterpret_cast<float4*>(to)[0] = {v[0], v[1], v[2], v[3]};
  reinterpret_cast<float4*>(to)[1] = {v[4], v[5], v[6], v[7]};
}

// 1 / rms of the block's row. `x` has this thread's first 8 values, and `load` gives those of a wider row.
template <class Load>
DEVICE_INLINE float inverse_rms(const NormArgs& a, float epsilon, const float (&x)[8], Load load,
                                float (&warp_sums)[32]) {
  const int lane = threadIdx.x % 32, stride = 8 * blockDim.x;
  float squares = 0;
#pragma unroll
  for (const float value : x) squares = fmaf(value, value, squares);
  for (int at = 8 * threadIdx.x + stride; at < a.output.blocks * kBlock; at += stride) {
    float more[8];
    load(more, at);
#pragma unroll
    for (const float value : more) squares = fmaf(value, value, squares);
  }
  squares = warp_sum(squares);
  if (lane == 0) warp_sums[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = warp_sum(lane < static_cast<int>(blockDim.x / 32) ? warp_sums[lane] : 0);
  return 1 / sqrtf(squares / static_cast<float>(a.width) + epsilon);
}

// A block for each row. A thread keeps its first 8 values in registers, and in a wider row reads the others again.
template <bool kNormsDelta>
__global__ void __launch_bounds__(kMaxNormThreads) norm_kernel(NormArgs a) {
  __shared__ float warp_sums[kNormsDelta ? 2 : 1][32];
  let_next_kernel_start();
  const int first = 8 * threadIdx.x, stride = 8 * blockDim.x, padded_width = a.output.blocks * kBlock;
  float gain[8], delta_gain[8], delta_norm = 1;
  load8_or_zeros(gain, a.gain, first, a.width);
  if constexpr (kNormsDelta) load8_or_zeros(delta_gain, a.delta_gain, first, a.width);
  wait_for_previous_kernel();

  const size_t row = static_cast<size_t>(a.picked_rows ? a.picked_rows[blockIdx.x] : blockIdx.x) * a.width;
  const auto load_delta = [&](float(&delta)[8], int at) { load8_or_zeros(delta, a.delta + row, at, a.width); };
  const auto load_sum = [&](float(&x)[8], int at) {
    load8_or_zeros(x, a.residual + row, at, a.width);
    if (!kNormsDelta && !a.delta) return;
    float delta[8];
    load_delta(delta, at);
    if constexpr (kNormsDelta) load8_or_zeros(delta_gain, a.delta_gain, at, a.width);
#pragma unroll
    for (int i = 0; i < 8; i++)
      x[i] = (x[i] + (kNormsDelta ? delta[i] * (delta_norm * delta_gain[i]) : delta[i]) * a.delta_scale) * a.sum_scale;
  };

  float x[8];
  if constexpr (kNormsDelta) {
    float delta[8];
    load8_or_zeros(x, a.residual + row, first, a.width), load_delta(delta, first);
    delta_norm = inverse_rms(a, a.delta_epsilon, delta, load_delta, warp_sums[1]);
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = (x[i] + delta[i] * (delta_norm * delta_gain[i]) * a.delta_scale) * a.sum_scale;
  } else {
    load_sum(x, first);
  }
  const float scale = a.divides ? inverse_rms(a, a.epsilon, x, load_sum, warp_sums[0]) : 1;

  const bool in_place = !a.output.coarse && !a.output.fine && !a.output.half;
  for (int at = first; at < padded_width; at += stride) {
    if (at != first) load_sum(x, at), load8_or_zeros(gain, a.gain, at, a.width);
    if (a.delta && !a.picked_rows && at < a.width) store8(x, a.residual + row + at);
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] *= scale * gain[i];
    if (in_place && at < a.width) store8(x, a.residual + row + at);
    store_block(x, a.output, blockIdx.x, at / kBlock);
  }
}

__global__ void __launch_bounds__(kGluThreads) glu_kernel(GluArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = 8 * (blockIdx.y * kGluThreads + threadIdx.x);
  const int token = a.picked_rows ? a.picked_rows[blockIdx.x] : static_cast<int>(blockIdx.x);
  if (token < 0 || at / kBlock >= a.output.blocks) return;
  const float* row = a.gate_up + static_cast<size_t>(token) * 2 * a.width;
  float gate[8], up[8];
  load8_or_zeros(gate, row, at, a.width);
  load8_or_zeros(up, row + a.width, at, a.width);
#pragma unroll
  for (int i = 0; i < 8; i++) up[i] = glu(gate[i], up[i], a.activation, a.clamp);
  store_block(up, a.output, token, at / kBlock);
}

// A warp for each row.
__global__ void __launch_bounds__(32) layer_input_kernel(LayerInputArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const size_t row = blockIdx.x;
  const float* projected = a.projected + row * a.stride;
  float squares = 0;
  for (int at = threadIdx.x; at < a.width; at += 32) squares = fmaf(projected[at], projected[at], squares);
  const float inverse = 1 / sqrtf(warp_sum(squares) / static_cast<float>(a.width) + a.epsilon);
  for (int block = 0; block < a.output.blocks; block++) {
    const int at = block * kBlock + 8 * threadIdx.x;
    float v[8], gain[8], embedded[8], gate[8];
    load8_or_zeros(v, projected, at, a.width), load8_or_zeros(gain, a.gain, at, a.width);
    load8_or_zeros(embedded, a.embedded + row * a.stride, at, a.width);
    load8_or_zeros(gate, a.gate + row * a.width, at, a.width);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const float gelu = gate[i] / (1 + expf(-(kGeluLinear + kGeluCubic * gate[i] * gate[i]) * gate[i]));
      v[i] = gelu * (v[i] * inverse * gain[i] + embedded[i]) * a.scale;
    }
    store_block(v, a.output, blockIdx.x, block);
  }
}

// A warp for each block of the operand.
__global__ void __launch_bounds__(32) join_kernel(JoinArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kBlock + 8 * threadIdx.x;
  const size_t row = blockIdx.y;
  float v[8];
  if (at < a.left_width) {
    load8(v, a.left + row * a.left_width + at);
  } else {
    load8_or_zeros(v, a.right + row * a.right_width, at - a.left_width, a.right_width);
  }
  store_block(v, a.output, blockIdx.y, blockIdx.x);
}

__global__ void __launch_bounds__(kCopyThreads) convolve_kernel(ConvolveArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int column = blockIdx.x * kCopyThreads + threadIdx.x;
  if (column >= a.width) return;
  const size_t row = blockIdx.y;
  // It is negative in a row that only pads the step.
  const int within = a.rows[row].position - a.rows[row].segment_position;
  const float* dynamic = a.dynamic + row * a.dynamic_stride + column / a.group_size;
  float sum = 0;
  for (int tap = 0; tap < a.taps && tap <= within; tap++) {
    const float weight = a.base[tap * a.width + column] + dynamic[tap * (a.width / a.group_size)];
    sum += weight * a.input[(row - tap) * a.width + column];
  }
  a.output[row * a.width + column] = sum;
}

__global__ void __launch_bounds__(kCopyThreads) cap_logits_kernel(CapLogitsArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kCopyThreads + threadIdx.x;
  if (at >= a.count) return;
  const float scaled = a.logits[at] * a.scale;
  a.logits[at] = a.cap > 0 ? a.cap * tanhf(scaled / a.cap) : scaled;
}

__global__ void __launch_bounds__(kCopyThreads) copy_rows_kernel(CopyRowsArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int column = blockIdx.x * kCopyThreads + threadIdx.x;
  if (column >= a.width) return;
  const size_t row = blockIdx.y, at = row * a.width + column;
  const float scale = a.gates ? 1 / (1 + expf(-a.gates[row])) : a.added_scale;
  a.to[row * a.to_stride + column] = a.added ? (a.from[at] + a.added[at] * scale) * a.sum_scale : a.from[at];
}

}  // namespace

void launch_norm(const Stream& stream, const NormArgs& args, int rows) {
  const auto kernel = args.delta_gain != nullptr ? norm_kernel<true> : norm_kernel<false>;
  stream.launch(kernel, dim3(rows), std::min(32 * args.output.blocks, kMaxNormThreads), args);
}

// With experts there can be more rows than a grid is high.
void launch_glu(const Stream& stream, const GluArgs& args, int rows) {
  stream.launch(glu_kernel, dim3(rows, ceil_div(32 * args.output.blocks, kGluThreads)), kGluThreads, args);
}

void launch_layer_input(const Stream& stream, const LayerInputArgs& args, int rows) {
  stream.launch(layer_input_kernel, dim3(rows), 32, args);
}

void launch_join(const Stream& stream, const JoinArgs& args, int rows) {
  stream.launch(join_kernel, dim3(args.output.blocks, rows), 32, args);
}

void launch_convolve(const Stream& stream, const ConvolveArgs& args, int rows) {
  stream.launch(convolve_kernel, dim3(ceil_div(args.width, kCopyThreads), rows), kCopyThreads, args);
}

void launch_cap_logits(const Stream& stream, const CapLogitsArgs& args) {
  stream.launch(cap_logits_kernel, dim3(ceil_div(args.count, kCopyThreads)), kCopyThreads, args);
}

void launch_copy_rows(const Stream& stream, const CopyRowsArgs& args, int rows) {
  stream.launch(copy_rows_kernel, dim3(ceil_div(args.width, kCopyThreads), rows), kCopyThreads, args);
}

cudaError_t get_kernel_attributes(cudaFuncAttributes& attributes) {
  return cudaFuncGetAttributes(&attributes, glu_kernel);
}

}  // namespace rekindle::cuda
