#pragma once
#include <memory>

#include "device/cuda/card.h"
#include "device/cuda/runtime.h"
#include "device/tower_ops.h"

namespace rekindle::cuda {

std::unique_ptr<TowerOps> make_tower_ops(const Stream& stream, const Card& card);

}  // namespace rekindle::cuda
