// Every operation in its plainest form. Other back ends are checked against it, and it serves CPUs that have none.
#pragma once
#include <functional>
#include <memory>

#include "device/device.h"

namespace rekindle {

// What Device::rounding_block answers: the reference can round activations as any other back end does.
using Rounding = std::function<int(WeightType)>;

// Without `rounding`, activations stay as they are.
std::unique_ptr<Device> open_reference_device(int threads, Rounding rounding = {});

}  // namespace rekindle
