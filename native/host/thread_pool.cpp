#include "host/thread_pool.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "host/heartbeat.h"
#include "host/machine.h"
#include "host/spin.h"

namespace rekindle {
namespace {

using Clock = std::chrono::steady_clock;

// A round and a count share one word, so that they are read and changed together. Rounds wrap around.
constexpr uint64_t kRound = uint64_t{1} << 24;
uint64_t round_of(uint64_t word) { return word / kRound * kRound; }
int count_of(uint64_t word) { return static_cast<int>(word % kRound); }

constexpr int kGroupThreads = 8;

}  // namespace

ThreadPool::ThreadPool(int threads)
    : shares_(threads), finished_((threads + kGroupThreads - 1) / kGroupThreads), homes_(allowed_cpus()) {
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
  loop_ = round_of(loop_) + kRound;
  loop_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(int tasks, const void* context, Call call) {
  beat();
  if (tasks <= 1 || size() == 1) {
    for (int task = 0; task < tasks; task++) call(context, task, 0);
    return;
  }
  if (static_cast<uint64_t>(tasks) >= kRound) throw std::length_error("a loop has too many tasks");
  const Clock::time_point start = Clock::now();
  context_ = context;
  call_ = call;
  started_ += tasks;
  const uint64_t loop = round_of(loop_.load(std::memory_order_relaxed)) + kRound + tasks;
  loop_ = loop;
  if (sleepers_ > 0) loop_.notify_all();
  work(0, loop);
  while (!spin_until([&] { return all_finished(); })) std::this_thread::sleep_for(std::chrono::microseconds(20));
  tally_.loops++, tally_.time += Clock::now() - start;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

bool ThreadPool::all_finished() const {
  uint64_t finished = 0;
  for (const Counter& group : finished_) finished += group.value.load(std::memory_order_acquire);
  return finished == started_;
}

// A thread helps those 1, 2, 4 and so on places after it, so that even far ones get help without everyone asking all.
void ThreadPool::work(int thread, uint64_t loop) {
  // With no CPU to spare, any other process can push two threads onto one, and the kernel is slow to part them.
  if (!homes_.empty()) move_to_cpu(homes_[thread]);
  int finished = work_on_share(thread, thread, loop);
  for (int distance = 1; distance < size(); distance *= 2)
    finished += work_on_share((thread + distance) % size(), thread, loop);
  if (finished > 0) finished_[thread / kGroupThreads].value.fetch_add(finished, std::memory_order_release);
}

// A late thread may come here with a round that is over. It reads the loop's body only after claiming a task, which
// holds the round open.
int ThreadPool::work_on_share(int owner, int thread, uint64_t loop) {
  const auto first_task = [&](int64_t of) { return static_cast<int>((count_of(loop) * of + size() - 1) / size()); };
  const int first = first_task(owner), tasks = first_task(owner + 1) - first;
  if (tasks == 0) return 0;
  std::atomic<uint64_t>& share = shares_[owner].value;
  int finished = 0;
  for (uint64_t seen = share.load(std::memory_order_relaxed);;) {
    // A share of an earlier round has had no claims in this one, and one of a later round has none left.
    const int64_t claimed = std::max<int64_t>(0, static_cast<int64_t>(seen - round_of(loop)));
    if (claimed >= tasks) return finished;
    if (!share.compare_exchange_weak(seen, round_of(loop) + claimed + 1, std::memory_order_relaxed)) continue;
    try {
      call_(context_, first + static_cast<int>(claimed), thread);
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
    finished++;
    seen = share.load(std::memory_order_relaxed);
  }
}

void ThreadPool::serve(int thread) {
  for (uint64_t seen = 0;;) {
    if (!spin_until([&] { return loop_.load(std::memory_order_acquire) != seen; })) {
      sleepers_++;
      loop_.wait(seen);
      sleepers_--;
    }
    seen = loop_;
    if (stopping_) return;
    work(thread, seen);
  }
}

}  // namespace rekindle
