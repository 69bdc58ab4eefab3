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
  KernelInfo& info;
  const void* args;  // `body` owns them
  dim3 grid;
  unsigned threads;
  size_t dynamic_shared_bytes;
  bool overlaps;  // it may start before the kernel ahead of it has ended
  std::function<void()> body;
};

// What one lane brings to an instruction of the whole warp, and takes away.
struct LaneSlot {
  uint32_t a[4], b[2], c[4];
};
using Collective = void (*)(LaneSlot (&lanes)[32]);

// From global to shared memory.
struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

class Block {
 public:
  // Runs each thread up to its wait for the previous kernel.
  void start(const Kernel& kernel, dim3 index);
  // Returns whether the block reached a barrier.
  bool finish();

 private:
  enum class State : uint8_t { kReady, kAtCollective, kAtBarrier, kAtWait, kDone };
  struct Thread {
    Fiber fiber{thread_main};
    State state = State::kDone;
    Collective collective = nullptr;
    int barrier_line = 0;
    std::vector<Copy> copies;
  };

  static void thread_main();
  void run_warps();
  void run_warp();
  bool release(State state);
  void check_barrier() const;
  Fiber& next_fiber();
  void pause(State state);

  friend LaneSlot& own_slot();
  friend void meet_warp(Collective collective);
  friend void meet_block(int line);
  friend int count_in_block(bool holds, int line);
  friend void meet_previous_kernel();
  friend void start_copy(const Copy& copy);
  friend void land_copies();
  friend void* shared_variable(const void* key, size_t bytes);
  friend void* dynamic_shared();
  friend bool is_overlapped();

  const Kernel* kernel_ = nullptr;
  dim3 index_;
  std::deque<Thread> storage_;
  std::vector<Thread*> threads_;
  std::vector<std::pair<const void*, std::vector<std::byte>>> shared_;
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
void meet_block(int line);
int count_in_block(bool holds, int line);
void meet_previous_kernel();
void start_copy(const Copy& copy);
void land_copies();
bool is_overlapped();
// Every block has shared memory of its own, which starts out as NaN.
void* shared_variable(const void* key, size_t bytes);
void* dynamic_shared();

// What a __shared__ declaration becomes. The lambda tells declarations of one type apart.
template <class T, class Lambda>
T& shared(Lambda /*unique*/) {
  static char key;
  return *static_cast<T*>(shared_variable(&key, sizeof(T)));
}

}  // namespace rekindle::emulator
