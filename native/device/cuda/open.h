// The way into the CUDA back end. It needs no CUDA header.
#pragma once
#include <memory>

#include "device/cuda/switches.h"
#include "device/device.h"

namespace rekindle {

struct CudaOptions {
  bool graphs = true;  // replay decode steps as CUDA graphs
  int threads = 1;     // that repack and upload weights
  CudaSwitches switches = CudaSwitches::from_environment();
  int multiprocessors = 0;  // that launches are shaped for; 0 for the card's own number
};

// Opens the first card that CUDA_VISIBLE_DEVICES leaves.
// Throws DeviceUnavailable for no GPU, an old driver or an old card.
std::unique_ptr<Device> open_cuda_device(const CudaOptions& options);

// Bytes a second that the card reads from a buffer of about this size, at the best of five tries.
double measure_cuda_bandwidth(size_t bytes);

}  // namespace rekindle
