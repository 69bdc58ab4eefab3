// Decides how many recurrent states a model gets: running ones out of the KV budget, and snapshots in main memory.
#pragma once
#include "device/delta_net.h"

namespace rekindle {

// `spare_bytes` is what the budget has beyond the KV of one context, and holds at least one state.
int running_states(const StateShape& shape, size_t budget, size_t spare_bytes, int most);

// With no `budget`, it takes a share of the `available` main memory. Throws if the budget holds none, or is not there.
int snapshot_states(const StateShape& shape, size_t budget, size_t available);

}  // namespace rekindle
