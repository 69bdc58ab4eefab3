// Where another thread leaves token masks, so that one can arrive in the middle of a step.
#pragma once
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "engine/request.h"

namespace rekindle {

class MaskInbox {
 public:
  void open(RequestId id) {
    const std::scoped_lock lock(mutex_);
    masks_[id];
  }
  void close(RequestId id) {
    const std::scoped_lock lock(mutex_);
    masks_.erase(id);
  }

  // Masks for a request that has ended are dropped.
  void put(RequestId id, std::vector<Mask> masks) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = masks_.find(id); found != masks_.end()) found->second = std::move(masks);
    }
    arrived_.notify_one();
  }

  // Empty if none has come by the deadline.
  std::vector<Mask> take(RequestId id, std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    arrived_.wait_until(lock, deadline, [&] { return !masks_[id].empty(); });
    return std::exchange(masks_[id], {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::unordered_map<RequestId, std::vector<Mask>> masks_;
};

}  // namespace rekindle
