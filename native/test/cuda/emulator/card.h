// What the emulator pretends to be, and what it has done. Tests may change it while no device is in use.
#pragma once
#include <cuda_runtime.h>

#include <cstddef>

namespace rekindle::emulator {

struct Card {
  Card();

  int driver_version = CUDART_VERSION;  // 0 for no driver
  int count = 1;
  int major = 9;
  int minor = 0;
  int ptx_version = 90;  // 0 if no kernel was built for this card
  size_t memory_bytes = size_t{1} << 30;
  // The last block, warp and lane run first. REKINDLE_EMULATOR_ORDER=reverse starts with this set.
  bool reversed;
  // As on a card, once a kernel has faulted every later call fails.
  cudaError_t fault = cudaSuccess;
  int product_error = 0;  // added to every sum of an 8-bit product

  int graphs_built = 0;
  int graphs_replayed = 0;
  size_t downloaded_bytes = 0;
};

Card& card();

// For what would hang or corrupt a card without any error.
[[noreturn]] void abort_with(const char* message);

}  // namespace rekindle::emulator
