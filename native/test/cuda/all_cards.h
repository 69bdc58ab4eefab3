#pragma once
#include "device/cuda/open.h"
#include "device/open_device.h"

namespace rekindle::test {

// With no check at start-up.
inline OpenedDevice open_all_cards(CudaOptions options) {
  OpenedDevice opened{open_cuda_device(options)};
  while (++options.card < count_cuda_cards()) opened.further.push_back(open_cuda_device(options));
  return opened;
}

}  // namespace rekindle::test
