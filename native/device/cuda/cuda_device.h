// The Device operations as kernel launches on one stream.
#pragma once
#include <memory>

#include "device/cuda/card.h"
#include "device/cuda/open.h"

namespace rekindle::cuda {

std::unique_ptr<Device> make_cuda_device(Card card, const CudaOptions& options);

}  // namespace rekindle::cuda
