// What the emulator knows of each kernel in the build, whether or not it has been launched.
#pragma once
#include <deque>
#include <string>
#include <typeinfo>

namespace rekindle::emulator {

struct KernelInfo {
  std::string name;  // with its namespace and template arguments
  unsigned max_threads;
  size_t allowed_dynamic_bytes = size_t{48} << 10;
};

std::deque<KernelInfo>& all_kernels();

// `local` is a type that is declared in the kernel, so its name holds the kernel's.
KernelInfo& add_kernel(const std::type_info& local, unsigned max_threads);

template <class Local, unsigned kMaxThreads, int kResident = 1>
inline KernelInfo& kKernelInfo = add_kernel(typeid(Local), kMaxThreads);

// While this is set, a kernel only says which one it is.
inline thread_local KernelInfo** asked_for = nullptr;

template <class Args>
KernelInfo& info_of(void (*kernel)(Args)) {
  KernelInfo* info = nullptr;
  asked_for = &info;
  kernel(Args{});
  asked_for = nullptr;
  return *info;
}

}  // namespace rekindle::emulator

// The first statement of every kernel. It takes the arguments of __launch_bounds__.
#define EMULATED_KERNEL(...)           \
  struct Local {};                     \
  if (::rekindle::emulator::asked_for) \
  return void(*::rekindle::emulator::asked_for = &::rekindle::emulator::kKernelInfo<Local, __VA_ARGS__>)
