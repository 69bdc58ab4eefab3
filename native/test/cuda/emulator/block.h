// Runs the threads of a block as fibers. Each warp runs alone for as long as it can, which is the order most likely to
// expose a missing barrier.
#pragma once
#include <cuda_runtime.h>

#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "test/cuda/emulator/fiber.h"

namespace rekindle::emulator {

struct Kernel {
  dim3 grid;
  unsigned threads;
  bool overlaps;  // it may start before the kernel ahead of it has ended
  std::function<void()> body;
};

// What one lane brings to an instruction of the whole warp, and takes away.
struct LaneSlot {
  uint32_t a[4], b[2], c[4];
};
using Collective = void (*)(LaneSlot (&lanes)[32]);

class Block {
 public:
  // Runs each thread up to its wait for the previous kernel.
  void start(const Kernel& kernel, dim3 index);
  void finish();

 private:
  enum class State : uint8_t { kReady, kAtCollective, kAtBarrier, kAtWait, kDone };
  struct Thread {
    Fiber fiber{thread_main};
    State state = State::kDone;
    Collective collective = nullptr;
    std::vector<std::pair<uint4*, const uint4*>> copies;
  };

  static void thread_main();
  void run_warps();
  void run_warp();
  bool release(State state);
  Fiber& next_fiber();
  void pause(State state);

  friend LaneSlot& own_slot();
  friend void meet_warp(Collective collective);
  friend void meet_block();
  friend int count_in_block(bool holds);
  friend void meet_previous_kernel();
  friend void start_copy(uint4* to, const uint4* from);
  friend void land_copies();

  const Kernel* kernel_ = nullptr;
  dim3 index_;
  std::deque<Thread> storage_;
  std::vector<Thread*> threads_;
  Fiber scheduler_;
  LaneSlot slots_[32]{};
  bool reversed_ = false;
  unsigned warp_ = 0;
  unsigned turn_ = 0;  // of the next lane
  int votes_ = 0;      // at the coming barrier
  int counted_ = 0;    // at the last one
};

// For the thread that is running.
LaneSlot& own_slot();
void meet_warp(Collective collective);
void meet_block();
int count_in_block(bool holds);
void meet_previous_kernel();
void start_copy(uint4* to, const uint4* from);
void land_copies();

}  // namespace rekindle::emulator
