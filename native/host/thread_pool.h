// Spreads short loops over threads, hundreds of times a step.
#pragma once
#include <atomic>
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

 private:
  using Call = void (*)(const void* context, int task, int thread);
  struct alignas(128) Share {
    std::atomic<int> left{0};
    int end = 0;
  };

  void run(int tasks, const void* context, Call call);
  void work(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<int> homes_;  // a CPU for each thread, if they are as many
  alignas(128) std::atomic<uint32_t> round_{0};
  const void* context_ = nullptr;
  Call call_ = nullptr;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(128) std::atomic<int> unfinished_{0};
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace rekindle
