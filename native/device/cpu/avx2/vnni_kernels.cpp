#include "device/cpu/built_sets.h"
#if REKINDLE_AVX_VNNI
#include "device/cpu/simd/prelude.h"

#include <immintrin.h>

REKINDLE_TARGET_BEGIN("avx2,fma,f16c,avxvnni")
namespace rekindle::cpu::avx_vnni {
#include "device/cpu/avx2/instructions.h"

inline constexpr bool kHasByteDot = true;
SIMD_INLINE Ints add_byte_dot(Ints sums, Ints a, Ints b) {
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

#include "device/cpu/simd/table.h"
}  // namespace rekindle::cpu::avx_vnni
REKINDLE_TARGET_END

const rekindle::cpu::Kernels& rekindle::cpu::avx_vnni_kernels() {
  static constexpr Kernels kKernels = avx_vnni::kernel_table("avx-vnni");
  return kKernels;
}
#endif
