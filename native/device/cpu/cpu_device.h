// The tuned CPU back end.
#pragma once
#include <memory>
#include <vector>

#include "device/cpu/kernels.h"
#include "device/device.h"
#include "device/weights/convert.h"

namespace rekindle::cpu {

// The kernels that this CPU can run, the fastest first. There may be none. One that the build left out is null.
std::vector<const Kernels*> runnable_kernels();
// Those of them that were built.
std::vector<const Kernels*> supported_kernels();

std::unique_ptr<Device> open_cpu_device(const Kernels& kernels, int threads);

// As llama.cpp rounds: a scale for as many inputs as a block has weights.
constexpr int rounding_block(WeightType type) {
  return is_float(type) ? 0 : info(stored_with_tables(type)).block_values;
}

}  // namespace rekindle::cpu
