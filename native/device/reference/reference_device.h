// Every operation in its plainest form. Other back ends are checked against it, and it serves CPUs that have none.
#pragma once
#include <functional>
#include <memory>

#include "device/device.h"

namespace rekindle {

// What Device::rounding_block and rounding_peak answer: the reference can round activations as any other back end does.
struct Rounding {
  std::function<int(WeightType)> block = [](WeightType) { return 0; };
  std::function<int(WeightType)> peak = [](WeightType) { return 127; };
};

// Without `rounding`, activations stay as they are.
std::unique_ptr<Device> open_reference_device(int threads, Rounding rounding = {});

}  // namespace rekindle
