// The host's side of sampling: requests go up in as few copies as fit, and results come down in one.
#pragma once
#include <span>
#include <vector>

#include "device/cuda/resources.h"

namespace rekindle::cuda {

class Sampler {
 public:
  explicit Sampler(const Stream& stream) : stream_(stream) {}

  // Sampling from logits of up to this shape then allocates nothing.
  void reserve_for(int rows, int width);

  std::vector<Sample> sample(const CudaFloats& logits, std::span<const SampleRequest> requests);

 private:
  [[nodiscard]] int rows_that_fit(std::span<const SampleRequest> requests) const;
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
