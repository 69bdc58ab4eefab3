// Moves KV pages between the card and the host.
#pragma once
#include <vector>

#include "device/cuda/runtime.h"

namespace rekindle::cuda {

// A page that leaves is first gathered into a buffer on the card, so the next step may overwrite it at once. From there
// a second stream takes it to pinned memory while that step runs.
class PageTransfers {
 public:
  // Without `overlap`, every download ends before its call returns.
  PageTransfers(const Stream& stream, bool overlap) : stream_(stream), overlap_(overlap) {}

  // Pages of up to this size then allocate nothing.
  void reserve_for(size_t page_bytes, int step_pages = 1);

  // `gather` queues the work that fills the device memory that it is given. `out` is written by `finish_downloads`.
  void download(std::byte* out, size_t bytes, const std::function<void(std::byte*)>& gather);
  void finish_downloads();
  // `scatter` queues the work that reads the device memory that it is given.
  void upload(const std::byte* page, size_t bytes, const std::function<void(const std::byte*)>& scatter);

 private:
  struct Download {
    std::byte* out;
    size_t offset;  // in both buffers
    size_t bytes;
  };

  const Stream& stream_;
  const bool overlap_;
  Stream copies_;
  Event gathered_, arrived_;
  DeviceMemory buffer_;
  PinnedMemory pinned_;
  std::vector<Download> downloads_;
};

}  // namespace rekindle::cuda
