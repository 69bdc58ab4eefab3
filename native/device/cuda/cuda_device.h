// The Device operations as kernel launches on one stream.
#pragma once
#include <memory>
#include <string>

#include "device/cuda/open.h"

namespace rekindle::cuda {

struct Card {
  std::string description;
  int multiprocessors;
  bool overlaps_launches;
};

std::unique_ptr<Device> make_cuda_device(Card card, const CudaOptions& options);

}  // namespace rekindle::cuda
