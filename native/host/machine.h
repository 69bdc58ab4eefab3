// What this process may use of the machine, container limits included.
#pragma once
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace rekindle {

// One for each useful core in the affinity mask, and no more than the cgroup's quota.
int default_threads();

// The physical cores among these CPUs, or only the performance cores if there are enough. `devices` is /sys/devices.
int useful_cores(const std::filesystem::path& devices, const std::vector<int>& cpus);

// The logical CPUs that this thread may run on. Empty where the system does not tell.
std::vector<int> allowed_cpus();

// Moves this thread to that CPU if it is on another, and leaves it free to be moved again.
void move_to_cpu(int cpu);

size_t available_memory();

// As in "1.5 GiB".
std::string format_bytes(size_t bytes);

}  // namespace rekindle
