#include "device/cpu/built_sets.h"
#if REKINDLE_NEON_I8MM
#include "device/cpu/simd/prelude.h"

#include <arm_neon.h>

REKINDLE_TARGET_BEGIN("arch=armv8.2-a+dotprod+i8mm")
namespace rekindle::cpu::neon_i8mm {
#include "device/cpu/neon/instructions.h"

inline constexpr bool kHasMatrixDot = true;
SIMD_INLINE Ints add_byte_matrix(Ints sums, Ints a, Ints b) { return vmmlaq_s32(sums, (int8x16_t)a, (int8x16_t)b); }

// Each two unpacked vectors, with 4 codes of four rows, become two with 8 codes of two rows.
SIMD_INLINE void arrange(Ints (&vectors)[8][2]) {
  UNROLLED for (int i = 0; i < 8; i += 2) {
    UNROLLED for (int half = 0; half < 2; half++) {
      const Ints first = vectors[i][half], second = vectors[i + 1][half];
      vectors[i][half] = vzip1q_s32(first, second), vectors[i + 1][half] = vzip2q_s32(first, second);
    }
  }
}

#include "device/cpu/simd/table.h"

#include "device/cpu/neon/dots.h"
}  // namespace rekindle::cpu::neon_i8mm
REKINDLE_TARGET_END

const rekindle::cpu::Kernels& rekindle::cpu::neon_i8mm_kernels() {
  static constexpr Kernels kKernels = neon_i8mm::kernel_table("neon-i8mm");
  return kKernels;
}
#endif
