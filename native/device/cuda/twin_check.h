// Compares the CPU's twin with the card that it will stand in for.
#pragma once
#include <optional>
#include <set>

#include "device/device.h"

namespace rekindle::cuda {

// The first of these types whose results differ in a bit. The device must leave all spilled weights to its twin.
std::optional<WeightType> find_twin_difference(Device& device, const std::set<WeightType>& types);

}  // namespace rekindle::cuda
