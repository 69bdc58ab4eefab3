// Turns weight types that have no kernel of their own into ones that have, with every value unchanged.
#pragma once
#include "device/weights/weight_type.h"

namespace rekindle {

// What a device that reads the grids of IQ2 and IQ3 keeps a type as. The types that it converts are rare.
constexpr WeightType stored_with_grids(WeightType type) {
  using enum WeightType;
  if (type == IQ1_S || type == IQ1_M) return IQ1_TABLE;
  if (type == TQ1_0 || type == TQ2_0) return Q2_K;
  if (type == Q2_0 || type == Q1_0) return Q4_0;
  return type == NVFP4 ? FP4 : type;
}

// A table of 16 bytes fits in a CPU's register, and a grid does not.
constexpr WeightType stored_with_tables(WeightType type) {
  using enum WeightType;
  if (type == IQ3_S) return IQ3_S_TABLE;
  if (type == IQ3_XXS) return IQ3_XXS_TABLE;
  return type == IQ2_S || type == IQ2_XS || type == IQ2_XXS ? IQ2_TABLE : stored_with_grids(type);
}

// `type` is the source's own, or what `stored_with_tables` gives for it.
MatrixSource converted(const MatrixSource& source, WeightType type);

// Weight i of 32 goes to nibble i / 16 of byte i % 16.
inline void split_into_nibbles(const uint8_t* codes, uint8_t* bytes) {
  for (int i = 0; i < 16; i++) bytes[i] = (codes[i] & 15) | codes[i + 16] << 4;
}

// Writes two blocks, whose scales are multiplied by `factor`.
void convert_nvfp4(const BlockNVFP4& from, float factor, BlockFP4* to);

}  // namespace rekindle
