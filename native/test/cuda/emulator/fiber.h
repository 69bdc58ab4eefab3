// A stack that can be left and resumed.
#pragma once
#include <cstddef>
#include <memory>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace rekindle::emulator {

class Fiber {
 public:
  // Stands for whichever thread switches away from it.
  Fiber() = default;
  // `entry` must never return.
  explicit Fiber(void (*entry)());

  void switch_to(Fiber& next);

 private:
  std::unique_ptr<std::byte[]> stack_;
#ifdef __x86_64__
  void* stack_pointer_ = nullptr;
#else
  ucontext_t context_{};
#endif
};

}  // namespace rekindle::emulator
