#include "device/cpu/built_sets.h"
#if REKINDLE_AVX512
#include "device/cpu/simd/prelude.h"

#include <immintrin.h>

REKINDLE_TARGET_BEGIN("avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512dq,avx512vnni")
namespace rekindle::cpu::avx512 {
#include "device/cpu/avx512/instructions.h"

#include "device/cpu/simd/table.h"

#include "device/cpu/avx512/short_attention.h"

template <bool kPaired>
Kernels table(const char* name) {
  Kernels kernels = kernel_table<kPaired>(name);
  kernels.attend = attend_in_shorts;
  kernels.most_query_rows = kMaxQueryRows;
  if (is_zen5_or_later()) kernels.most_streams = 1;
  return kernels;
}
}  // namespace rekindle::cpu::avx512
REKINDLE_TARGET_END

const rekindle::cpu::Kernels& rekindle::cpu::avx512_kernels() {
  static const Kernels kKernels = avx512::table<false>("avx512-vnni");
  return kKernels;
}

const rekindle::cpu::Kernels& rekindle::cpu::avx512_paired_kernels() {
  static const Kernels kKernels = avx512::table<true>("avx512-vnni-paired");
  return kKernels;
}
#endif
