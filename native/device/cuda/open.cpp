#include "device/cuda/open.h"

#include <algorithm>
#include <chrono>
#include <string>

#include "device/cuda/cuda_device.h"
#include "device/cuda/driver_probe.h"
#include "device/cuda/kernels/bandwidth.h"
#include "device/cuda/kernels/rows.h"
#include "device/open_device.h"

namespace rekindle {
namespace {

using cuda::check;

// The first CUDA whose graphs can hold an overlapped launch.
constexpr int kFirstVersionWithOverlap = 12030;

// Returns the driver's version.
int require_driver_and_card() {
  int version = 0;  // stays 0 with no driver
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) throw DeviceUnavailable(kNoDriverMessage);
  int cards = 0;
  const cudaError_t status = cudaGetDeviceCount(&cards);
  // Any driver of the runtime's major version runs it.
  if (status == cudaErrorInsufficientDriver)
    throw DeviceUnavailable(old_driver_message(version, CUDART_VERSION / 1000 * 1000));
  if (status == cudaErrorStubLibrary) throw DeviceUnavailable(kNoDriverMessage);
  if (status == cudaErrorNoDevice || (status == cudaSuccess && cards == 0)) throw DeviceUnavailable(kNoCardMessage);
  // A broken driver stops the start, since the card behind it is probably meant to be used.
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("the NVIDIA driver fails to start: ") + cudaGetErrorString(status) +
                             "; mend it (after an update, reboot), or pass --device cpu");
  }
  return version;
}

}  // namespace

std::unique_ptr<Device> open_cuda_device(const CudaOptions& options) {
  const int driver_version = require_driver_and_card();
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, 0), "asking about the GPU");
  if (card.major < kMinComputeMajor) throw DeviceUnavailable(old_card_message(card.name, card.major, card.minor));
  const std::string description = describe_card(card.name, card.major, card.minor, driver_version);

  cudaFuncAttributes kernels{};
  const cudaError_t status = cuda::get_kernel_attributes(kernels);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion) {
    throw std::runtime_error("the engine was built for another GPU than " + description +
                             ": run \"npm run build\" on this machine, or pass --device cpu");
  }
  check(status, "loading the kernels");
  // The code decides, and not the card: what was compiled for less than sm_90 has no wait in it.
  CudaSwitches switches = options.switches;
  switches.overlap &= kernels.ptxVersion >= 90 && std::min(driver_version, CUDART_VERSION) >= kFirstVersionWithOverlap;
  const int multiprocessors = options.multiprocessors > 0 ? options.multiprocessors : card.multiProcessorCount;
  return cuda::make_cuda_device({description, multiprocessors, driver_version, card.integrated != 0, switches},
                                options);
}

double measure_cuda_bandwidth(size_t bytes) {
  // Several passes to a try, so that the launch and the wait hardly count.
  constexpr int kTries = 5, kPasses = 8;
  bytes = std::max<size_t>(bytes / cuda::kReadBytes, 1) * cuda::kReadBytes;
  const cuda::Stream stream;
  const cuda::DeviceMemory zeros(bytes), sink(sizeof(uint32_t));
  stream.zero(zeros.as(), bytes);
  stream.wait();
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int i = 0; i < kTries; i++) {
    const auto start = std::chrono::steady_clock::now();
    for (int pass = 0; pass < kPasses; pass++)
      cuda::launch_read(stream, {zeros.as<uint4>(), sink.as<uint32_t>()}, bytes);
    stream.wait();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return static_cast<double>(kPasses * bytes) / best.count();
}

}  // namespace rekindle
