// The thread pool, and conversions of 16-bit floats.
#include <cmath>

#include "device/half.h"
#include "host/thread_pool.h"
#include "test/harness.h"

namespace rekindle::test {

TEST(thread_pool_runs_every_task_once) {
  for (const int threads : {1, 2, 5}) {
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
