#include "test/cuda/emulator/queue.h"

#include <algorithm>
#include <array>

#include "test/cuda/emulator/card.h"

namespace rekindle::emulator {
namespace {

// How many kernels are under way at once.
constexpr size_t kDepth = 4;
constexpr double kLaunchSeconds = 2e-6, kWaveSeconds = 2e-6;

size_t block_count(const Kernel& kernel) { return size_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z; }

dim3 block_at(const Kernel& kernel, size_t turn) {
  const size_t index = card().reversed ? block_count(kernel) - 1 - turn : turn;
  return dim3(index % kernel.grid.x, index / kernel.grid.x % kernel.grid.y, index / kernel.grid.x / kernel.grid.y);
}

// Runs the kernel, whose first block has started. Returns how many blocks were busy.
size_t finish(const Kernel& kernel, Block& block) {
  size_t busy = block.finish() ? 1 : 0;
  for (size_t turn = 1; turn < block_count(kernel); turn++) {
    block.start(kernel, block_at(kernel, turn));
    busy += block.finish() ? 1 : 0;
  }
  return busy;
}

void account_for(const Kernel& kernel, size_t busy_blocks) {
  const size_t waves = (block_count(kernel) - 1) / card().multiprocessors + 1;
  card().seconds += kLaunchSeconds + kWaveSeconds * static_cast<double>(waves);
  if (card().on_launch) card().on_launch({kernel.info, kernel.args, block_count(kernel), busy_blocks});
}

}  // namespace

const Kernel* Queue::kernel_at(size_t mark) const {
  const auto* kernel = std::get_if<std::shared_ptr<const Kernel>>(&pending_[mark - done_]);
  return kernel != nullptr ? kernel->get() : nullptr;
}

// Launches overlap as far as they can: one block of each of the next kernels runs up to its wait before this kernel
// has done anything. What it reads there is stale, and what it writes is seen too early.
void Queue::run_to(size_t mark) {
  // Never destroyed, since a device may be closed while the process exits.
  static auto& blocks = *new std::array<Block, kDepth>;
  for (size_t started = 0; done_ < mark; pending_.pop_front(), done_++) {
    const Kernel* kernel = kernel_at(done_);
    if (kernel == nullptr) {
      std::get<Transfer>(pending_.front())();
    } else if (card().dry) {
      account_for(*kernel, block_count(*kernel));
    } else {
      for (started = std::max(started, done_); started < std::min(mark, done_ + kDepth); started++) {
        const Kernel* next = kernel_at(started);
        if (next == nullptr || (started > done_ && !next->overlaps)) break;
        blocks[started % kDepth].start(*next, block_at(*next, 0));
      }
      account_for(*kernel, finish(*kernel, blocks[done_ % kDepth]));
    }
  }
}

}  // namespace rekindle::emulator
