// Shows the supervisor that a long step is not a hang.
#pragma once
#include <atomic>
#include <cstdint>

namespace rekindle {

// Counts small pieces of work, in the whole process.
inline std::atomic<uint32_t> heartbeats{0};

inline void beat() { heartbeats.fetch_add(1, std::memory_order_relaxed); }

}  // namespace rekindle
