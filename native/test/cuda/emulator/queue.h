// A stream's work. None of it runs until the host waits for it, which is the latest that a card could run it. So a
// missing wait, or a pinned buffer that is used again too early, gives wrong results every time.
#pragma once
#include <deque>
#include <functional>
#include <memory>
#include <variant>

#include "test/cuda/emulator/block.h"

namespace rekindle::emulator {

using Transfer = std::function<void()>;
using Work = std::variant<std::shared_ptr<const Kernel>, Transfer>;

class Queue {
 public:
  explicit Queue(int card) : card_index(card) {}

  void add(Work work) { pending_.push_back(std::move(work)); }
  // How much has ever been added.
  [[nodiscard]] size_t end() const { return done_ + pending_.size(); }
  [[nodiscard]] bool has_reached(size_t mark) const { return done_ >= mark; }
  void run_to(size_t mark);

  const int card_index;

 private:
  // Null for a transfer.
  [[nodiscard]] const Kernel* kernel_at(size_t mark) const;

  std::deque<Work> pending_;
  size_t done_ = 0;
};

}  // namespace rekindle::emulator
