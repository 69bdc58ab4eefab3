// Compares products of weights in host memory, fetched or by the CPU's twin, with those of weights on the card.
#pragma once
#include <optional>
#include <set>

#include "device/device.h"

namespace rekindle::cuda {

// The first of these types whose results differ in a bit. The device must have a fixed share.
std::optional<WeightType> find_spill_difference(Device& device, const std::set<WeightType>& types);

}  // namespace rekindle::cuda
