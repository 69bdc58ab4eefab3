#include "test/cuda/emulator/block.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "test/cuda/emulator/card.h"

namespace rekindle::emulator {
namespace {

Block* running = nullptr;

}  // namespace

void Block::thread_main() {
  while (true) {
    running->kernel_->body();
    running->pause(State::kDone);
  }
}

void Block::start(const Kernel& kernel, dim3 index) {
  kernel_ = &kernel, index_ = index, reversed_ = card().reversed;
  shared_.clear();
  while (threads_.size() < kernel.threads) threads_.push_back(&storage_.emplace_back());
  for (unsigned i = 0; i < kernel.threads; i++) threads_[i]->state = State::kReady, threads_[i]->copies.clear();
  run_warps();
  for (unsigned i = 0; i < kernel.threads && kernel.overlaps; i++) {
    if (threads_[i]->state != State::kAtWait) abort_with("a thread did not wait for the previous kernel");
  }
}

bool Block::finish() {
  for (bool busy = false;; run_warps()) {
    if (release(State::kAtWait)) continue;
    check_barrier();
    if (!release(State::kAtBarrier)) return busy;
    counted_ = std::exchange(votes_, 0);
    busy = true;
  }
}

void Block::check_barrier() const {
  int line = 0;
  for (unsigned i = 0; i < kernel_->threads; i++) {
    if (threads_[i]->state != State::kAtBarrier) continue;
    if (line != 0 && line != threads_[i]->barrier_line) abort_with("the threads of a block wait at different barriers");
    line = threads_[i]->barrier_line;
  }
}

bool Block::release(State state) {
  bool any = false;
  for (unsigned i = 0; i < kernel_->threads; i++) {
    if (threads_[i]->state == state) threads_[i]->state = State::kReady, any = true;
  }
  return any;
}

void Block::run_warps() {
  running = this;
  gridDim = kernel_->grid, blockDim = kernel_->threads, blockIdx = index_;
  const unsigned warps = kernel_->threads / 32;
  for (unsigned i = 0; i < warps; i++) {
    warp_ = reversed_ ? warps - 1 - i : i;
    run_warp();
  }
}

void Block::run_warp() {
  Thread** lanes = &threads_[size_t{32} * warp_];
  while (true) {
    turn_ = 0;
    if (Fiber& first = next_fiber(); &first != &scheduler_) scheduler_.switch_to(first);
    const auto meeting = [&](const Thread* lane) { return lane->state == State::kAtCollective; };
    if (std::none_of(lanes, lanes + 32, meeting)) return;
    for (int i = 0; i < 32; i++) {
      if (!meeting(lanes[i]) || lanes[i]->collective != lanes[0]->collective) {
        abort_with("only some lanes of a warp reached an instruction that needs all of them");
      }
      lanes[i]->state = State::kReady;
    }
    lanes[0]->collective(slots_);
  }
}

// Lanes hand over to each other, and the last one to the scheduler.
Fiber& Block::next_fiber() {
  while (turn_ < 32) {
    threadIdx.x = 32 * warp_ + (reversed_ ? 31 - turn_ : turn_);
    turn_++;
    if (threads_[threadIdx.x]->state == State::kReady) return threads_[threadIdx.x]->fiber;
  }
  return scheduler_;
}

void Block::pause(State state) {
  Thread& thread = *threads_[threadIdx.x];
  thread.state = state;
  thread.fiber.switch_to(next_fiber());
}

LaneSlot& own_slot() { return running->slots_[threadIdx.x % 32]; }

void meet_warp(Collective collective) {
  running->threads_[threadIdx.x]->collective = collective;
  running->pause(Block::State::kAtCollective);
}

void meet_block(int line) {
  running->threads_[threadIdx.x]->barrier_line = line;
  running->pause(Block::State::kAtBarrier);
}

int count_in_block(bool holds, int line) {
  running->votes_ += holds ? 1 : 0;
  meet_block(line);
  return running->counted_;
}

void meet_previous_kernel() { running->pause(Block::State::kAtWait); }

// A copy may land at any time up to the wait. So the target is spoiled at once, and filled at the last moment.
void start_copy(const Copy& copy) {
  std::memset(copy.to, 0xff, copy.bytes);
  running->threads_[threadIdx.x]->copies.push_back(copy);
}

void land_copies() {
  auto& copies = running->threads_[threadIdx.x]->copies;
  for (const auto& [to, from, bytes] : copies) std::memcpy(to, from, bytes);
  copies.clear();
}

bool is_overlapped() { return running->kernel_->overlaps; }

void* shared_variable(const void* key, size_t bytes) {
  size_t total = bytes;
  for (auto& [known, memory] : running->shared_) {
    if (known == key) return memory.data();
    total += memory.size();
  }
  if (total > card().block_shared_bytes) abort_with("a block has more shared memory than the card allows");
  return running->shared_.emplace_back(key, std::vector(bytes, std::byte{0xff})).second.data();
}

void* dynamic_shared() { return shared_variable(nullptr, running->kernel_->dynamic_shared_bytes); }

}  // namespace rekindle::emulator
