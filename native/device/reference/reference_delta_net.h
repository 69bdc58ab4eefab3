// The Gated DeltaNet as device/delta_net.h states it.
#pragma once
#include "device/host/host_state_store.h"

namespace rekindle {

std::unique_ptr<HostStateStore> make_reference_states(ThreadPool& pool, const StateShape& shape, StateCounts counts);

}  // namespace rekindle
