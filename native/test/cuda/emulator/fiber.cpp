#include "test/cuda/emulator/fiber.h"

namespace rekindle::emulator {
namespace {

constexpr size_t kStackBytes = size_t{96} << 10;

}  // namespace

#ifdef __x86_64__

// swapcontext makes a system call, which would take most of the emulator's time.
extern "C" void rekindle_switch_stacks(void** left, void* resumed);
asm(R"(
  .pushsection .text
  .globl rekindle_switch_stacks
  .hidden rekindle_switch_stacks
  .type rekindle_switch_stacks, @function
rekindle_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

Fiber::Fiber(void (*entry)()) : stack_(new std::byte[kStackBytes]) {
  // Each fiber skips a different part of its top, or the frames of a warp would share a few cache sets.
  static size_t made = 0;
  // Six registers, the address to return to, and a null return address that also gives `entry` its alignment.
  void** frame = reinterpret_cast<void**>(stack_.get() + kStackBytes - made++ % 32 * 11 * 64) - 8;
  for (int i = 0; i < 8; i++) frame[i] = i == 6 ? reinterpret_cast<void*>(entry) : nullptr;
  stack_pointer_ = static_cast<void*>(frame);
}

void Fiber::switch_to(Fiber& next) { rekindle_switch_stacks(&stack_pointer_, next.stack_pointer_); }

#else

Fiber::Fiber(void (*entry)()) : stack_(new std::byte[kStackBytes]) {
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack_.get();
  context_.uc_stack.ss_size = kStackBytes;
  makecontext(&context_, entry, 0);
}

void Fiber::switch_to(Fiber& next) { swapcontext(&context_, &next.context_); }

#endif

}  // namespace rekindle::emulator
