#include "device/cuda/twin/twin.h"

#include <thread>

#include "device/cuda/twin/jobs.h"
#include "host/machine.h"
#include "host/spin.h"

namespace rekindle::cuda {

std::vector<const TwinKernels*> supported_twin_kernels() {
  std::vector<const TwinKernels*> supported;
#if defined(__x86_64__)
  // Every CPU that has these two has F16C as well.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
      supported.push_back(&kAvx512Twin);
    }
    supported.push_back(&kAvx2Twin);
  }
#endif
  supported.push_back(&kPortableTwin);
  return supported;
}

// Its thread takes the caller's part in the pool, since the driver's thread must go back to the card.
class Twin::Worker {
 public:
  Worker(ThreadPool& pool, const TwinKernels& kernels)
      : runner(pool, kernels), has_spare_cpu_(pool.size() < std::ssize(allowed_cpus())), thread_([this] { serve(); }) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    start(nullptr);
    thread_.join();
  }

  // No job ends the thread. A job that nobody waited for, as after an error on the card, ends first.
  void start(const TwinJob* job) {
    wait();
    job_ = job;
    set_busy(1);
  }
  // With no CPU to spare, spinning would take time from a thread of the pool.
  void wait() const { has_spare_cpu_ ? wait_while(1) : busy_.wait(1); }

  JobRunner runner;

 private:
  void set_busy(int busy) {
    busy_ = busy;
    busy_.notify_all();
  }
  // The next layer's job comes within the time of spinning, and an idle server sleeps.
  void wait_while(int busy) const {
    if (!spin_until([&] { return busy_ != busy; })) busy_.wait(busy);
  }
  void serve() {
    for (wait_while(0); job_ != nullptr; wait_while(0)) {
      runner.run(*job_);
      set_busy(0);
    }
  }

  const bool has_spare_cpu_;
  const TwinJob* job_ = nullptr;
  alignas(128) std::atomic<int> busy_{0};
  std::thread thread_;
};

Twin::Twin(ThreadPool& pool) : Twin(pool, *supported_twin_kernels().front()) {}
Twin::Twin(ThreadPool& pool, const TwinKernels& kernels) : worker_(std::make_unique<Worker>(pool, kernels)) {}
Twin::~Twin() = default;

bool Twin::runs(WeightType type) {
  static const TwinKernels& kernels = *supported_twin_kernels().front();
  return kernels.fast && kernels.multiply_for(type) != nullptr;
}

void Twin::start(const TwinJob& job) noexcept { worker_->start(&job); }
void Twin::wait() noexcept { worker_->wait(); }
uint64_t Twin::read_bytes() const { return worker_->runner.read_bytes(); }

}  // namespace rekindle::cuda
