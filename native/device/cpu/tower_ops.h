// A tower's operations on the decoder's own vector kernels.
#pragma once
#include <memory>

#include "device/cpu/kernels.h"
#include "device/tower_ops.h"
#include "host/thread_pool.h"

namespace rekindle::cpu {

std::unique_ptr<TowerOps> make_tower_ops(const Kernels& kernels, ThreadPool& pool);

}  // namespace rekindle::cpu
