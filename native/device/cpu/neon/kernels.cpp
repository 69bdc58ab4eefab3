#include "device/cpu/built_sets.h"
#if REKINDLE_NEON_DOTPROD
#include "device/cpu/simd/prelude.h"

#include <arm_neon.h>

REKINDLE_TARGET_BEGIN("arch=armv8.2-a+dotprod")
namespace rekindle::cpu::neon {
#include "device/cpu/neon/instructions.h"

inline constexpr bool kHasMatrixDot = false;
Ints add_byte_matrix(Ints sums, Ints a, Ints b);
SIMD_INLINE void arrange(Ints (&)[8][2]) {}

#include "device/cpu/simd/table.h"

#include "device/cpu/neon/dots.h"
}  // namespace rekindle::cpu::neon
REKINDLE_TARGET_END

const rekindle::cpu::Kernels& rekindle::cpu::neon_kernels() {
  static constexpr Kernels kKernels = neon::kernel_table("neon-dotprod");
  return kKernels;
}
#endif
