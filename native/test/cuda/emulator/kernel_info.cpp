#include "test/cuda/emulator/kernel_info.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace rekindle::emulator {

std::deque<KernelInfo>& all_kernels() {
  // Never destroyed, since a device may be closed while the process exits.
  static auto* kernels = new std::deque<KernelInfo>;
  return *kernels;
}

KernelInfo& add_kernel(const std::type_info& local, unsigned max_threads) {
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(local.name(), nullptr, nullptr, nullptr),
                                                    std::free);
  return all_kernels().emplace_back(KernelInfo{name.get(), max_threads});
}

}  // namespace rekindle::emulator
