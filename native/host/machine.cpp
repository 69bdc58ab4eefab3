#include "host/machine.h"

#include <sched.h>
#include <unistd.h>
#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <map>
#include <optional>
#include <thread>
#include <vector>

namespace rekindle {
namespace {

using std::filesystem::path;

// Nothing for a missing file, and for the "max" and -1 that mean no limit.
std::optional<int64_t> read_number(const path& file) {
  int64_t number = 0;
  if (std::ifstream(file) >> number && number >= 0) return number;
  return std::nullopt;
}

std::optional<int64_t> read_field(const path& file, const std::string& name) {
  std::ifstream stream(file);
  int64_t number = 0;
  for (std::string word; stream >> word;) {
    if (word == name && stream >> number) return number;
  }
  return std::nullopt;
}

// Our cgroup and those above it, in both versions' hierarchies: the limit of each one binds us.
std::vector<path> cgroup_folders(const std::string& controller) {
  std::vector<path> folders;
  std::ifstream stream("/proc/self/cgroup");
  for (std::string line; std::getline(stream, line);) {
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(path("/sys/fs/cgroup") / controllers);
    for (const path& part : path(line.substr(second + 1)).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

// Whether a list such as "0-3,8" has this CPU.
bool lists_cpu(const path& file, int cpu) {
  std::ifstream stream(file);
  for (int first = 0, last = 0; stream >> first; stream.ignore()) {
    last = first;
    if (stream.peek() == '-') stream.ignore() >> last;
    if (first <= cpu && cpu <= last) return true;
  }
  return false;
}

int allowed_cores() {
#if defined(__APPLE__)
  int cores = 0;
  size_t size = sizeof cores;
  if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, nullptr, 0) == 0 && cores > 0) return cores;
#endif
  const std::vector<int> cpus = allowed_cpus();
  return cpus.empty() ? static_cast<int>(std::thread::hardware_concurrency()) : useful_cores("/sys/devices", cpus);
}

}  // namespace

int useful_cores(const path& devices, const std::vector<int>& cpus) {
  // Arm tells each core's capacity. Intel lists its efficiency cores, and on older kernels gives all the same one.
  std::map<int64_t, int64_t> capacities;
  int64_t highest = 0;
  for (const int cpu : cpus) {
    const path folder = devices / "system/cpu" / ("cpu" + std::to_string(cpu));
    const int64_t capacity =
        lists_cpu(devices / "cpu_atom/cpus", cpu) ? 0 : read_number(folder / "cpu_capacity").value_or(1);
    capacities[read_number(folder / "topology/thread_siblings_list").value_or(cpu)] = capacity;
    highest = std::max(highest, capacity);
  }
  // Every loop waits for its slowest thread, so slow cores are left out, unless the fast ones are few.
  constexpr int kEnoughCores = 4;
  const auto fast = std::ranges::count_if(capacities, [&](const auto& core) { return 5 * core.second >= 4 * highest; });
  const auto cores = fast >= kEnoughCores ? fast : std::ssize(capacities);
  // A cloud machine with two CPUs often has one core, and then gains from both of its threads.
  return std::max(static_cast<int>(cores), std::min(2, static_cast<int>(cpus.size())));
}

int default_threads() {
  int64_t threads = allowed_cores();
  for (const path& folder : cgroup_folders("cpu")) {
    int64_t quota = 0, period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
      period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) threads = std::min(threads, (quota + period / 2) / period);
  }
  return static_cast<int>(std::max<int64_t>(threads, 1));
}

#if defined(__linux__)
std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

void move_to_cpu(int cpu) {
  cpu_set_t allowed, only;
  if (sched_getcpu() == cpu || sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(cpu, &allowed)) return;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof only, &only);
  sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
std::vector<int> allowed_cpus() { return {}; }
void move_to_cpu(int /*cpu*/) {}
#endif

size_t available_memory() {
  const int64_t installed_kib = sysconf(_SC_PHYS_PAGES) * (sysconf(_SC_PAGESIZE) / 1024);
  int64_t bytes = read_field("/proc/meminfo", "MemAvailable:").value_or(installed_kib) * 1024;
  for (const path& folder : cgroup_folders("memory")) {
    const auto limit = read_number(folder / "memory.max"), old_limit = read_number(folder / "memory.limit_in_bytes");
    // The page cache counts as used too, but gives way.
    if (limit) bytes = std::min(bytes, *limit - read_field(folder / "memory.stat", "anon").value_or(0));
    if (old_limit) bytes = std::min(bytes, *old_limit - read_field(folder / "memory.stat", "total_rss").value_or(0));
  }
  return std::max<int64_t>(bytes, 0);
}

std::string format_bytes(size_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); unit++) size /= 1024;
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.1f %s", size, kUnits[unit]);
  return text.data();
}

}  // namespace rekindle
