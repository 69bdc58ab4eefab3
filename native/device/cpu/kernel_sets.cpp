// Which kernels this CPU runs. scripts/kernel-sets.mjs makes the same choice before anything is compiled.
#include "device/cpu/built_sets.h"
#include "device/cpu/cpu_device.h"

#if REKINDLE_X86
#include <cpuid.h>
#elif REKINDLE_ARM
#include <sys/auxv.h>
#endif

namespace rekindle::cpu {

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> sets;
#if REKINDLE_X86
  // Older compilers do not know F16C and AVX-VNNI by name.
  unsigned a = 0, b = 0, c = 0, d = 0;
  const bool f16c = __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
  const bool avx_vnni = __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & 1U << 4) != 0;
  if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
    sets.push_back(REKINDLE_AVX512 ? &avx512_kernels() : nullptr);
    sets.push_back(REKINDLE_AVX512 ? &avx512_paired_kernels() : nullptr);
    // Zen has twice as many vector adders as multipliers. Intel's cores have as many of each.
    if (__builtin_cpu_is("amd")) std::swap(sets[0], sets[1]);
  }
  if (avx_vnni) sets.push_back(REKINDLE_AVX_VNNI ? &avx_vnni_kernels() : nullptr);
  sets.push_back(REKINDLE_AVX2 ? &avx2_kernels() : nullptr);
#elif REKINDLE_ARM
  // HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.
  const bool dotprod = (getauxval(AT_HWCAP) & 1U << 20) != 0, i8mm = (getauxval(AT_HWCAP2) & 1U << 13) != 0;
  if (dotprod && i8mm) sets.push_back(REKINDLE_NEON_I8MM ? &neon_i8mm_kernels() : nullptr);
  if (dotprod) sets.push_back(REKINDLE_NEON_DOTPROD ? &neon_kernels() : nullptr);
#endif
  return sets;
}

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> sets = runnable_kernels();
  std::erase(sets, nullptr);
  return sets;
}

}  // namespace rekindle::cpu
