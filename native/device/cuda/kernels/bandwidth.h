#pragma once
#include <cstdint>

#include "device/cuda/runtime.h"

namespace rekindle::cuda {

inline constexpr size_t kReadBytes = 32 << 10;  // by one block

struct ReadArgs {
  const uint4* zeros;
  uint32_t* sink;  // never written, but the compiler cannot know that, and so keeps the loads
};

// `bytes` is a multiple of kReadBytes.
void launch_read(const Stream& stream, const ReadArgs& args, size_t bytes);

}  // namespace rekindle::cuda
