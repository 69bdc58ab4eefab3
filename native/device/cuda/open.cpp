#include "device/cuda/open.h"

#include <algorithm>
#include <chrono>
#include <string>

#include "device/cuda/cuda_device.h"
#include "device/cuda/driver_probe.h"
#include "device/cuda/kernels/bandwidth.h"
#include "device/cuda/kernels/fetch.h"
#include "device/cuda/kernels/rows.h"
#include "device/cuda/twin/twin.h"
#include "device/open_device.h"

namespace rekindle {
namespace {

using cuda::check;

// The first CUDA whose graphs can hold an overlapped launch.
constexpr int kFirstVersionWithOverlap = 12030;

// Of `work`, which queues this many bytes' worth, at the best of five tries.
double best_rate(const cuda::Stream& stream, size_t bytes, const std::function<void()>& work) {
  stream.wait();
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int i = 0; i < 5; i++) {
    const auto start = std::chrono::steady_clock::now();
    work();
    stream.wait();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return static_cast<double>(bytes) / best.count();
}

}  // namespace

int count_cuda_cards() {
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
  return cards;
}

std::unique_ptr<Device> open_cuda_device(const CudaOptions& options) {
  if (options.card >= count_cuda_cards()) throw DeviceUnavailable(kNoCardMessage);
  int driver_version = 0;
  check(cudaDriverGetVersion(&driver_version), "asking about the driver");
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, options.card), "asking about the GPU");
  if (card.major < kMinComputeMajor) throw DeviceUnavailable(old_card_message(card.name, card.major, card.minor));
  const std::string description = describe_card(card.name, card.major, card.minor, driver_version);

  cuda::select_card(options.card);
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
  return cuda::make_cuda_device(
      {description, multiprocessors, driver_version, card.integrated != 0, switches, options.card}, options);
}

bool cuda_has_twin(WeightType type) { return cuda::Twin::runs(stored_with_grids(type)); }

double measure_cuda_bandwidth(size_t bytes) {
  // Several passes to a try, so that the launch and the wait hardly count.
  constexpr int kPasses = 8;
  bytes = std::max<size_t>(bytes / cuda::kReadBytes, 1) * cuda::kReadBytes;
  const cuda::Stream stream;
  const cuda::DeviceMemory zeros(bytes), sink(sizeof(uint32_t));
  stream.zero(zeros.as(), bytes);
  return best_rate(stream, kPasses * bytes, [&] {
    for (int pass = 0; pass < kPasses; pass++)
      cuda::launch_read(stream, {zeros.as<uint4>(), sink.as<uint32_t>()}, bytes);
  });
}

BusRates measure_cuda_bus(size_t bytes) {
  const cuda::Stream stream;
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, cuda::selected_card()), "asking about the GPU");
  cuda::RegisteredMemory from(bytes);
  from.pin(0);
  const cuda::DeviceMemory to(bytes), counts(sizeof(cuda::TrafficCounts));
  const cuda::FetchArgs args{
      .sources = {{reinterpret_cast<const uint4*>(from.on_card()), static_cast<int>(bytes / sizeof(uint4))}},
      .to = to.as(),
      .traffic = {counts.as<cuda::TrafficCounts>(), counts.as<cuda::TrafficCounts>()}};
  return {best_rate(stream, bytes, [&] { cuda::launch_fetch(stream, args, card.multiProcessorCount); }),
          best_rate(stream, bytes, [&] { stream.upload(to.as(), from.on_host(), bytes); })};
}

}  // namespace rekindle
