#pragma once
#include "host/mapped_memory.h"
#include "host/thread_pool.h"

namespace rekindle {

// Reads 1 GiB on huge pages. It keeps the memory, so that it can measure often: a shared host's bandwidth changes.
class BandwidthProbe {
 public:
  // Finds which of several ways to read is the fastest here.
  explicit BandwidthProbe(int threads);

  // Bytes a second, over one pass.
  double measure();

 private:
  using Reader = uint64_t (*)(const std::byte* start, size_t bytes);
  double seconds_to_read(Reader reader);

  MappedMemory memory_;
  ThreadPool pool_;
  Reader fastest_ = nullptr;
};

}  // namespace rekindle
