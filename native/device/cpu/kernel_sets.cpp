// Which kernels this CPU runs.
#include "device/cpu/cpu_device.h"

#if defined(__x86_64__) && !defined(REKINDLE_PORTABLE)
#include <cpuid.h>
#endif

namespace rekindle::cpu {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#if defined(__x86_64__) && !defined(REKINDLE_PORTABLE)
  // Older compilers do not know F16C and AVX-VNNI by name.
  unsigned a = 0, b = 0, c = 0, d = 0;
  const bool f16c = __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
  const bool avx_vnni = __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & 1U << 4) != 0;
  if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return supported;
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
    supported = {&avx512_kernels(), &avx512_paired_kernels()};
    // Zen has twice as many vector adders as multipliers. Intel's cores have as many of each.
    if (__builtin_cpu_is("amd")) std::swap(supported[0], supported[1]);
  }
  if (avx_vnni) supported.push_back(&avx_vnni_kernels());
  supported.push_back(&avx2_kernels());
#endif
  return supported;
}

}  // namespace rekindle::cpu
