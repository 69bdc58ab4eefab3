#include "host/thread_pool.h"

#include <chrono>
#include <utility>

#include "host/heartbeat.h"
#include "host/machine.h"

namespace rekindle {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the sampling between two steps.
constexpr auto kSpinTime = std::chrono::milliseconds(1);

// Returns false if `ready` did not come about in time.
template <class Ready>
bool spin_until(Ready ready) {
  Clock::time_point start;
  for (int spins = 1; !ready(); spins++) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    // Most cores do nothing for `yield`, whereas this holds them up briefly.
    asm volatile("isb");
#endif
    if (spins % 512 != 0) continue;
    // The thread that we wait for may need this very core.
    std::this_thread::yield();
    if (spins == 512) start = Clock::now();
    if (Clock::now() - start > kSpinTime) return false;
  }
  return true;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads), homes_(allowed_cpus()) {
  if (std::ssize(homes_) != threads) homes_.clear();
  try {
    for (int thread = 1; thread < threads; thread++) threads_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  round_++;
  round_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(int tasks, const void* context, Call call) {
  beat();
  if (tasks <= 1 || size() == 1) {
    for (int task = 0; task < tasks; task++) call(context, task, 0);
    return;
  }
  context_ = context;
  call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (int thread = 0, begin = 0; thread < size(); thread++) {
    Share& share = shares_[thread];
    share.end = static_cast<int>((int64_t{tasks} * (thread + 1) + size() - 1) / size());
    share.left.store(share.end - std::exchange(begin, share.end), std::memory_order_release);
  }
  round_++;
  if (sleepers_ > 0) round_.notify_all();
  work(0);
  while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

// A late thread may come here in any round. It reads the loop only after claiming a task, which holds the round open.
void ThreadPool::work(int thread) {
  // With no CPU to spare, any other process can push two threads onto one, and the kernel is slow to part them.
  if (!homes_.empty()) move_to_cpu(homes_[thread]);
  int finished = 0;
  for (int i = 0; i < size(); i++) {
    Share& share = shares_[(thread + i) % size()];
    while (share.left.load(std::memory_order_relaxed) > 0) {
      const int left = share.left.fetch_sub(1, std::memory_order_acquire);
      if (left <= 0) break;
      try {
        call_(context_, share.end - left, thread);
      } catch (...) {
        const std::scoped_lock lock(failure_mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
      finished++;
    }
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0;;) {
    if (!spin_until([&] { return round_.load(std::memory_order_acquire) != seen; })) {
      sleepers_++;
      round_.wait(seen);
      sleepers_--;
    }
    seen = round_;
    if (stopping_) return;
    work(thread);
  }
}

}  // namespace rekindle
