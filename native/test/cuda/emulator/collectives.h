// The instructions that take all 32 lanes of a warp.
#pragma once
#include "test/cuda/emulator/block.h"

namespace rekindle::emulator {

// mma.sync with 16 rows and 8 columns: unsigned or signed bytes by signed bytes with k = 32, and f16 with k = 16.
void product_u8(LaneSlot (&lanes)[32]);
void product_s8(LaneSlot (&lanes)[32]);
void product_f16(LaneSlot (&lanes)[32]);

// `c` is four ints or floats.
void multiply(Collective product, void* c, uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
              uint32_t b1);

// `value` has 4 or 8 bytes.
void shuffle(void* value, size_t bytes, int mask);

}  // namespace rekindle::emulator
