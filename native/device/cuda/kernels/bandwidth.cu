// Reads memory as fast as the card can, as the yardstick of the benchmark.
#include "device/cuda/kernels/bandwidth.h"
#include "device/cuda/kernels/instructions.h"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = 256, kInFlight = kReadBytes / kThreads / sizeof(uint4);

__global__ void __launch_bounds__(kThreads) read_kernel(ReadArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const uint4* first = a.zeros + static_cast<size_t>(blockIdx.x) * kThreads * kInFlight + threadIdx.x;
  uint4 loaded[kInFlight];
#pragma unroll
  for (int i = 0; i < kInFlight; i++) loaded[i] = load_streaming(first + i * kThreads);
  uint32_t any = 0;
#pragma unroll
  for (const uint4& v : loaded) any |= v.x | v.y | v.z | v.w;
  if (any != 0) *a.sink = any;
}

}  // namespace

void launch_read(const Stream& stream, const ReadArgs& args, size_t bytes) {
  stream.launch(read_kernel, dim3(bytes / kReadBytes), kThreads, args);
}

}  // namespace rekindle::cuda
