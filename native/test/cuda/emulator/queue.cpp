#include "test/cuda/emulator/queue.h"

#include <utility>

#include "test/cuda/emulator/card.h"

namespace rekindle::emulator {
namespace {

size_t block_count(const Kernel& kernel) { return size_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z; }

dim3 block_at(const Kernel& kernel, size_t turn) {
  const size_t index = card().reversed ? block_count(kernel) - 1 - turn : turn;
  return dim3(index % kernel.grid.x, index / kernel.grid.x % kernel.grid.y, index / kernel.grid.x / kernel.grid.y);
}

}  // namespace

// Launches overlap as far as they can: one block of the next kernel runs up to its wait before this kernel has done
// anything. What it reads there is stale, and what it writes is seen too early.
void Queue::run_to(size_t mark) {
  // Never destroyed, since a device may be closed while the process exits.
  static auto* current = new Block;
  static auto* ahead = new Block;
  bool started = false;
  for (; done_ < mark; pending_.pop_front(), done_++) {
    const auto* kernel = std::get_if<Kernel>(&pending_.front());
    if (kernel == nullptr) {
      std::get<Transfer>(pending_.front())();
      continue;
    }
    if (!started) current->start(*kernel, block_at(*kernel, 0));
    const auto* next = done_ + 1 < mark ? std::get_if<Kernel>(&pending_[1]) : nullptr;
    started = next != nullptr && next->overlaps;
    if (started) ahead->start(*next, block_at(*next, 0));

    current->finish();
    for (size_t turn = 1; turn < block_count(*kernel); turn++) {
      current->start(*kernel, block_at(*kernel, turn));
      current->finish();
    }
    std::swap(current, ahead);
  }
}

}  // namespace rekindle::emulator
