// One token's rounded inputs, as the twin's kernels read them.
#pragma once
#include "device/cuda/kernels/tiles.h"

namespace rekindle::cuda {

// The kernels work on a quarter of a block at a time, which is one uint4 of each of the card's lanes.
inline constexpr int kQuarters = 4, kQuarterValues = kBlock / kQuarters;

struct alignas(16) InputBlock {
  int8_t codes[kQuarters][4][4][4];  // [i][t][k] has the four values from 64i + 16k + 4t on, as on the card
  // The negated sums of 16 codes and of 32. They take away what was added to make weights unsigned.
  int32_t short_sums[16];
  int32_t long_sums[8];
  int16_t paired_sums[4][2];  // long sums 0 and 2, 1 and 3, 4 and 6, and 5 and 7
  float scales[8];            // of each 32 codes. In the coarse form they are equal
};

// `token` counts within the tile.
void copy_input(const CoarseInput& tile, int token, InputBlock& block);
void copy_input(const FineInput& tile, int token, InputBlock& block);

// Rounds as operand_writer.h does.
void round_input(const float (&values)[kBlock], InputForm form, InputBlock& block);

}  // namespace rekindle::cuda
