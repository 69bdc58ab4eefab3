// Divides the Gated DeltaNet of a packed batch among threads.
#pragma once
#include "device/cpu/kernels.h"
#include "device/host/host_state_store.h"

namespace rekindle::cpu {

std::unique_ptr<HostStateStore> make_states(const Kernels& kernels, ThreadPool& pool, const StateShape& shape,
                                            StateCounts counts);

}  // namespace rekindle::cpu
