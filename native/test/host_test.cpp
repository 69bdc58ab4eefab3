// The thread pool, the count of cores, and conversions of 16-bit floats.
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <numeric>

#include "device/half.h"
#include "host/machine.h"
#include "host/thread_pool.h"
#include "test/harness.h"

namespace rekindle::test {

TEST(thread_pool_runs_every_task_once) {
  for (const int threads : {1, 2, 5, 19}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 400; round++) {
      // Now and then the threads have gone to sleep.
      if (round % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      std::vector<int> runs(round % 67), by_thread(threads);
      pool.for_each(static_cast<int>(runs.size()), [&](int task, int thread) {
        runs.at(task)++;
        by_thread.at(thread)++;
      });
      CHECK(runs == std::vector(runs.size(), 1));
    }
  }
}

TEST(thread_pool_passes_on_an_exception_and_goes_on) {
  ThreadPool pool(3);
  for (int bad = 0; bad < 20; bad++) {
    const auto body = [&](int task, int /*thread*/) {
      if (task == bad) throw std::runtime_error(std::to_string(task));
    };
    CHECK(error_of([&] { pool.for_each(10, body); }) == (bad < 10 ? std::to_string(bad) : ""));
  }
}

TEST(thread_pool_helps_a_thread_that_is_held_up) {
  constexpr int kThreads = 12, kTasks = 5 * kThreads;
  ThreadPool pool(kThreads);
  for (int held = 0; held < kTasks; held += 5) {
    std::atomic<int> others = 0;
    // The rest of this task's run can only finish on other threads.
    pool.for_each(kTasks, [&](int task, int /*thread*/) {
      if (task != held) others++;
      while (task == held && others < kTasks - 1) std::this_thread::yield();
    });
  }
  pool.for_each(1, [](int /*task*/, int /*thread*/) {});
  CHECK(pool.tally().loops == kThreads);
}

namespace {

struct CoreKind {
  int cores, threads, capacity;
  bool atom = false;
};

// Lays out such cores as Linux does, and counts those among the CPUs from `first_allowed` on.
int count_cores(const std::vector<CoreKind>& kinds, int first_allowed = 0) {
  const auto devices = std::filesystem::temp_directory_path() / ("rekindle-cores-" + std::to_string(getpid()));
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((devices / name).parent_path());
    std::ofstream(devices / name) << text << "\n";
  };
  const auto range = [](int first, int count) {
    return count > 1 ? std::to_string(first) + "-" + std::to_string(first + count - 1) : std::to_string(first);
  };
  int cpus = 0;
  std::string atoms;
  for (const auto [cores, threads, capacity, atom] : kinds) {
    if (atom) write("cpu_atom/cpus", atoms += (atoms.empty() ? "" : ",") + range(cpus, cores * threads));
    for (int i = 0; i < cores * threads; i++, cpus++) {
      const std::string folder = "system/cpu/cpu" + std::to_string(cpus);
      write(folder + "/topology/thread_siblings_list", range(cpus - i % threads, threads));
      if (capacity > 0) write(folder + "/cpu_capacity", std::to_string(capacity));
    }
  }
  std::vector<int> allowed(cpus - first_allowed);
  std::iota(allowed.begin(), allowed.end(), first_allowed);
  const int count = useful_cores(devices, allowed);
  std::filesystem::remove_all(devices);
  return count;
}

}  // namespace

TEST(cores_are_counted_without_siblings_and_slow_ones) {
  CHECK(count_cores({{16, 2, 0}}) == 16);
  CHECK(count_cores({{1, 2, 1024}}) == 2);
  CHECK(count_cores({{8, 2, 1024}, {16, 1, 1024, true}}) == 8);
  CHECK(count_cores({{2, 2, 0}, {1, 1, 0, true}, {3, 2, 0}, {4, 1, 0, true}}) == 5);
  CHECK(count_cores({{5, 1, 718}, {5, 1, 997}, {5, 1, 731}, {5, 1, 1024}}) == 10);
  // Too few fast cores, and none that is allowed.
  CHECK(count_cores({{2, 2, 0}, {8, 1, 0, true}}) == 10);
  CHECK(count_cores({{8, 2, 0}, {6, 1, 0, true}}, 16) == 6);
}

TEST(halves_convert_exactly_and_round_to_even) {
  for (uint16_t half = 0; half < 0x7c00; half++) {
    const int exponent = half >> 10, fraction = half & 0x3ff;
    const auto value = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
    CHECK(half_to_float(half) == value && half_to_float(half | 0x8000) == -value);
    CHECK(float_to_half(value) == half && float_to_half(-value) == (half | 0x8000));
    const float middle = value + std::ldexp(1.F, std::max(exponent, 1) - 26);
    CHECK(float_to_half(std::nextafter(middle, 0.F)) == half &&
          float_to_half(std::nextafter(middle, 1e9F)) == half + 1);
    CHECK(float_to_half(middle) == half + half % 2);
  }
  CHECK(half_to_float(0x7c00) == INFINITY && float_to_half(-1e30F) == 0xfc00);
  CHECK(std::isnan(half_to_float(float_to_half(NAN))) && bfloat_to_float(0xc0a0) == -5);
}

}  // namespace rekindle::test
