#include "device/cuda/page_transfers.h"

#include <cstring>

#include "device/cuda/profile.h"

namespace rekindle::cuda {

void PageTransfers::reserve_for(size_t page_bytes, int step_pages) {
  const size_t bytes = page_transfer_bytes(page_bytes, step_pages);
  if (bytes <= buffer_.size()) return;
  finish_downloads();
  stream_.select();
  reserve(buffer_, bytes);
  reserve(pinned_, bytes);
}

void PageTransfers::download(std::byte* out, size_t bytes, const std::function<void(std::byte*)>& gather) {
  const auto end = [this] { return downloads_.empty() ? 0 : downloads_.back().offset + downloads_.back().bytes; };
  reserve_for(bytes);
  if (end() + bytes > buffer_.size()) finish_downloads();
  const size_t offset = end();
  gather(buffer_.as() + offset);
  stream_.mark(gathered_);
  copies_.follow(gathered_);
  copies_.download(pinned_.as() + offset, buffer_.as() + offset, bytes);
  copies_.mark(arrived_);
  downloads_.push_back({out, offset, bytes});
  if (!overlap_) finish_downloads();
}

void PageTransfers::finish_downloads() {
  if (downloads_.empty()) return;
  arrived_.wait();
  for (const auto& [out, offset, bytes] : downloads_) std::memcpy(out, pinned_.as() + offset, bytes);
  downloads_.clear();
}

void PageTransfers::upload(const std::byte* page, size_t bytes, const std::function<void(const std::byte*)>& scatter) {
  reserve_for(bytes);
  finish_downloads();
  stream_.upload(buffer_.as(), page, bytes);
  scatter(buffer_.as());
  stream_.wait();
}

}  // namespace rekindle::cuda
