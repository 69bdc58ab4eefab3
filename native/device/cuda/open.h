// The way into the CUDA back end. It needs no CUDA header.
#pragma once
#include <memory>
#include <optional>

#include "device/cuda/switches.h"
#include "device/device.h"

namespace rekindle {

struct CudaOptions {
  bool graphs = true;  // replay decode steps as CUDA graphs
  int threads = 1;     // that repack weights, and multiply spilled ones
  CudaSwitches switches = CudaSwitches::from_environment();
  int multiprocessors = 0;       // that launches are shaped for; 0 for the card's own number
  int card = 0;                  // among those that CUDA_VISIBLE_DEVICES leaves
  size_t most_bytes = SIZE_MAX;  // that it may take of the card
  // Of the spilled weights that a small step needs; the CPU multiplies the rest. By default it follows their rates.
  std::optional<float> fetched_share{};
};

// These two throw DeviceUnavailable for no GPU or an old driver, and the second also for an old card.
int count_cuda_cards();
std::unique_ptr<Device> open_cuda_device(const CudaOptions& options);

// Whether this CPU can multiply spilled weights of the type in the card's place.
bool cuda_has_twin(WeightType type);

// Bytes a second that the card reads from a buffer of about this size, at the best of five tries.
double measure_cuda_bandwidth(size_t bytes);

// Bytes a second from pinned host memory to the card, likewise.
struct BusRates {
  double fetch;   // by the kernel
  double memcpy;  // by cudaMemcpyAsync
};
BusRates measure_cuda_bus(size_t bytes);

}  // namespace rekindle
