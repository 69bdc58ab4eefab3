#include "host/bandwidth.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "host/mapped_memory.h"
#include "host/thread_pool.h"

namespace rekindle {
namespace {

constexpr size_t kBytes = size_t{1} << 30, kLine = 64;

// One word of a line brings all of it from memory, so no CPU is held back by the width of its loads.
template <int kStreams>
uint64_t read_lines(const std::byte* start, size_t bytes) {
  const size_t length = bytes / kStreams / kLine * kLine;
  uint64_t sum = 0;
  for (size_t at = 0; at < length; at += kLine) {
    for (int stream = 0; stream < kStreams; stream++) {
      uint64_t word = 0;
      __builtin_prefetch(start + stream * length + at + 4096 / kStreams);
      std::memcpy(&word, start + stream * length + at, sizeof word);
      sum += word;
    }
  }
  return sum;
}

}  // namespace

double measure_bandwidth(int threads) {
  const MappedMemory memory(kBytes, MappedMemory::Pages::kHuge);
  ThreadPool pool(threads);
  const size_t share = kBytes / threads / kLine * kLine;
  pool.for_each(threads, [&](int task, int /*thread*/) { std::memset(memory.data() + task * share, 1, share); });
  std::atomic<uint64_t> sink = 0;
  double best = 0;
  for (const auto read : {read_lines<1>, read_lines<2>, read_lines<3>, read_lines<4>, read_lines<6>, read_lines<8>}) {
    for (int round = 0; round < 3; round++) {
      const auto start = std::chrono::steady_clock::now();
      pool.for_each(threads, [&](int task, int /*thread*/) { sink += read(memory.data() + task * share, share); });
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      best = std::max(best, static_cast<double>(share * threads) / time.count());
    }
  }
  return best;
}

}  // namespace rekindle
