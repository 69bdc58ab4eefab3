// What this process may use of the machine, container limits included.
#pragma once
#include <cstddef>
#include <string>

namespace rekindle {

// One for each physical core in the affinity mask, and no more than the cgroup's quota.
int default_threads();

size_t available_memory();

// As in "1.5 GiB".
std::string format_bytes(size_t bytes);

}  // namespace rekindle
