// Keeps the pages and transcripts in one folder within a budget, whichever model or server wrote them.
#pragma once
#include <atomic>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/cache/prefix_tree.h"

namespace rekindle {

struct DiskBudget {
  std::optional<size_t> bytes;  // by default two contexts, at least 8 GiB, and at most a quarter of the free disk
  size_t context_bytes = 0;
};

// Of the disk on which this path lies, or would lie.
size_t free_disk_bytes(const std::string& path);

// One thread changes it, and any may read its two figures.
class DiskSpace {
 public:
  using FreeBytes = std::function<size_t(const std::string& path)>;

  // Stored responses and logs lie on the same disk, and matter more than a cache.
  static constexpr size_t kLeftForOthers = size_t{64} << 20;

  DiskSpace(std::string root, DiskBudget wanted, FreeBytes free_bytes = free_disk_bytes)
      : root_(std::move(root)), wanted_(wanted), free_bytes_(std::move(free_bytes)) {}

  // What a file of this size takes, with its share of folders.
  static size_t cost_of(size_t file_bytes);

  // Fits the budget to the room on the disk, and the folder to the budget.
  void take_stock();
  // Removes the least recently used files until one of this cost fits, and counts it. Throws if the disk is full.
  void claim(size_t cost);
  // After a file of this cost was removed.
  void give_back(size_t cost) { used_ -= std::min<size_t>(used_, cost); }
  // Removes the pages that only one of these sessions has used.
  void forget(const std::set<SessionId>& sessions);

  [[nodiscard]] size_t used() const { return used_; }
  [[nodiscard]] size_t budget() const { return budget_; }
  // What stays when room is made.
  [[nodiscard]] size_t kept() const { return budget_ - budget_ / 8; }

 private:
  struct Entry {
    int64_t stamp;
    size_t cost;
    std::string path;
    bool is_transcript;
  };

  [[nodiscard]] std::vector<Entry> list() const;
  [[nodiscard]] size_t budget_now() const;
  void sweep(size_t cost);
  void remove(const Entry& entry);

  std::string root_;
  DiskBudget wanted_;
  FreeBytes free_bytes_;
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> budget_ = 0;
  std::optional<size_t> written_since_sweep_;
};

}  // namespace rekindle
