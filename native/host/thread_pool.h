// Spreads short loops over threads, hundreds of times a step.
#pragma once
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace rekindle {

// The caller takes part. The others spin for a moment between loops, and sleep when none follows.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] int size() const { return static_cast<int>(shares_.size()); }

  // Calls body(task, thread) for every task, and rethrows the first exception. Each thread walks a run of
  // consecutive tasks, which keeps its prefetches useful, and then helps those that were held up.
  template <class Body>
  void for_each(int tasks, const Body& body) {
    run(tasks, &body,
        [](const void* context, int task, int thread) { (*static_cast<const Body*>(context))(task, thread); });
  }

  // The loops that were shared so far, each of which ends in a barrier, and the time that they took.
  struct Tally {
    int64_t loops = 0;
    std::chrono::steady_clock::duration time{};
  };
  [[nodiscard]] const Tally& tally() const { return tally_; }

 private:
  using Call = void (*)(const void* context, int task, int thread);
  // No line is written by every thread, or read by all after each write: a loop's cost would grow with their number.
  struct alignas(128) Counter {
    std::atomic<uint64_t> value{0};
  };

  void run(int tasks, const void* context, Call call);
  void work(int thread, uint64_t loop);
  int work_on_share(int owner, int thread, uint64_t loop);
  [[nodiscard]] bool all_finished() const;
  void serve(int thread);
  void stop();

  std::vector<Counter> shares_;    // for each thread, a round and the tasks of its run that were claimed in it
  std::vector<Counter> finished_;  // for each group of threads, their tasks in all rounds
  std::vector<int> homes_;         // a CPU for each thread, if they are as many
  alignas(128) std::atomic<uint64_t> loop_{0};  // a round and its number of tasks
  const void* context_ = nullptr;
  Call call_ = nullptr;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(128) uint64_t started_ = 0;  // tasks in all rounds
  Tally tally_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace rekindle
