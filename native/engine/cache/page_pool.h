// Counts who uses the pages of one group.
#pragma once
#include <vector>

#include "device/batch.h"

namespace rekindle {

// A page is held by running sequences, cached by the prefix tree, both, or free.
class PagePool {
 public:
  explicit PagePool(int capacity) : capacity_(capacity) {}

  // The page is held once. kNoPage if none is free. Used pages come before fresh ones, whose memory is untouched.
  PageId allocate() {
    if (free_.empty()) {
      if (std::ssize(uses_) == capacity_) return kNoPage;
      free_.push_back(static_cast<PageId>(uses_.size()));
      uses_.emplace_back();
    }
    const PageId page = free_.back();
    free_.pop_back();
    hold(page);
    return page;
  }

  void hold(PageId page) {
    if (uses_[page].holders++ == 0) held_++;
  }
  void release(PageId page) {
    if (--uses_[page].holders == 0) held_--;
    free_if_unused(page);
  }
  void cache(PageId page) {
    if (uses_[page].nodes++ == 0) cached_++;
  }
  void uncache(PageId page) {
    if (--uses_[page].nodes == 0) cached_--;
    free_if_unused(page);
  }

  [[nodiscard]] bool is_held(PageId page) const { return uses_[page].holders > 0; }
  [[nodiscard]] int capacity() const { return capacity_; }
  [[nodiscard]] int free_pages() const { return capacity_ - static_cast<int>(uses_.size() - free_.size()); }
  [[nodiscard]] int held_pages() const { return held_; }
  [[nodiscard]] int cached_pages() const { return cached_; }

 private:
  struct Uses {
    int holders = 0;
    int nodes = 0;
  };

  void free_if_unused(PageId page) {
    if (uses_[page].holders == 0 && uses_[page].nodes == 0) free_.push_back(page);
  }

  int capacity_;
  int held_ = 0;
  int cached_ = 0;
  std::vector<Uses> uses_;
  std::vector<PageId> free_;
};

}  // namespace rekindle
