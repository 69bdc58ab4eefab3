// What this process may use of the machine, container limits included.
#pragma once
#include <cstddef>
#include <string>
#include <vector>

namespace rekindle {

// One for each physical core in the affinity mask, and no more than the cgroup's quota.
int default_threads();

// The logical CPUs that this thread may run on. Empty where the system does not tell.
std::vector<int> allowed_cpus();

// Moves this thread to that CPU if it is on another, and leaves it free to be moved again.
void move_to_cpu(int cpu);

size_t available_memory();

// As in "1.5 GiB".
std::string format_bytes(size_t bytes);

}  // namespace rekindle
