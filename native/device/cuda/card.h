// What the back end knows of the card that it drives.
#pragma once
#include <string>

#include "device/cuda/switches.h"

namespace rekindle::cuda {

struct Card {
  std::string description;
  int multiprocessors;
  int driver_version;     // as the CUDA version that it supports: 12040 is 12.4
  bool integrated;        // its memory is the machine's
  CudaSwitches switches;  // without those that the card or the build cannot follow
  int index = 0;          // among those that CUDA_VISIBLE_DEVICES leaves
};

}  // namespace rekindle::cuda
