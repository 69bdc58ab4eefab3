#include "device/cpu/built_sets.h"
#if REKINDLE_AVX2
#include "device/cpu/simd/prelude.h"

#include <immintrin.h>

REKINDLE_TARGET_BEGIN("avx2,fma,f16c")
namespace rekindle::cpu::avx2 {
#include "device/cpu/avx2/instructions.h"

inline constexpr bool kHasByteDot = false;

#include "device/cpu/simd/table.h"
}  // namespace rekindle::cpu::avx2
REKINDLE_TARGET_END

const rekindle::cpu::Kernels& rekindle::cpu::avx2_kernels() {
  static constexpr Kernels kKernels = avx2::kernel_table("avx2");
  return kKernels;
}
#endif
