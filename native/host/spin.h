// A short wait for another thread, which costs no call to the system if it ends soon.
#pragma once
#include <chrono>
#include <thread>

namespace rekindle {

// Long enough to bridge the sampling between two steps.
inline constexpr auto kSpinTime = std::chrono::milliseconds(1);

// Returns false if `ready` did not come about in time.
template <class Ready>
bool spin_until(Ready ready) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point start;
  for (int spins = 1; !ready(); spins++) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    // Most cores do nothing for `yield`, whereas this holds them up briefly.
    asm volatile("isb");
#endif
    if (spins % 512 != 0) continue;
    // The thread that we wait for may need this very core.
    std::this_thread::yield();
    if (spins == 512) start = Clock::now();
    if (Clock::now() - start > kSpinTime) return false;
  }
  return true;
}

}  // namespace rekindle
