// The host's side of sampling: requests go up in one copy, and results come down in one.
#pragma once
#include <span>
#include <vector>

#include "device/cuda/resources.h"

namespace rekindle::cuda {

class Sampler {
 public:
  explicit Sampler(const Stream& stream) : stream_(stream) {}

  std::vector<Sample> sample(const CudaFloats& logits, std::span<const SampleRequest> requests);

 private:
  void upload(std::span<const SampleRequest> requests);

  const Stream& stream_;
  Staging staging_;
  DeviceMemory requests_;
  DeviceMemory adjusted_;
  DeviceMemory shortlists_;
  DeviceMemory results_;
  PinnedMemory downloaded_;
};

}  // namespace rekindle::cuda
