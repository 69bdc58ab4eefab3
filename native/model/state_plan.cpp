#include "model/state_plan.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "host/machine.h"

namespace rekindle {
namespace {

// A conversation keeps about six snapshots. Finding and evicting one walks through all of them.
constexpr size_t kUsualSnapshots = 32, kMostSnapshots = 256;
constexpr size_t kUsualBytes = size_t{1} << 30;

}  // namespace

// Each state lets one more request run, at the price of thousands of tokens of cache.
int running_states(const StateShape& shape, size_t budget, size_t spare_bytes, int most) {
  return static_cast<int>(std::clamp<size_t>(std::min(budget / 8, spare_bytes) / shape.state_bytes(), 1, most));
}

int snapshot_states(const StateShape& shape, size_t budget, size_t available) {
  const size_t one = shape.state_bytes();
  if (budget > 0 && budget < one) {
    throw std::runtime_error("one snapshot of this model's recurrent state takes " + std::to_string(one) + " bytes (" +
                             format_bytes(one) + "), and --snapshot-memory is " + std::to_string(budget));
  }
  const size_t usual = std::min(available / 4, std::max(kUsualSnapshots * one, kUsualBytes));
  const size_t count = std::clamp<size_t>((budget > 0 ? budget : usual) / one, 1, kMostSnapshots);
  if (count * one > available) {
    throw std::runtime_error("snapshots of the recurrent state need " + format_bytes(count * one) +
                             " of main memory, and " + format_bytes(available) + " is free beside the weights");
  }
  return static_cast<int>(count);
}

}  // namespace rekindle
