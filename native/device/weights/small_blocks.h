// The weight types of under 4 bits, and those with 8-bit float scales, in the manner of blocks.h.
#pragma once
#include <cmath>

#include "device/weights/blocks.h"
#include "device/weights/grids.h"

namespace rekindle {

// Weight i of 256 lies in byte i % 32 of its half of the block.
inline int two_bits(const uint8_t* bytes, int i) { return bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3; }
inline int nibble(const uint8_t* bytes, int i) { return bytes[i / 2] >> (i % 2 * 4) & 15; }

struct BlockQ2_K {
  static constexpr WeightTypeInfo kInfo{WeightType::Q2_K, "Q2_K", 256};
  uint8_t scales[16];  // for each 16 weights, with the minimum in the high nibble
  uint8_t qs[64];
  uint16_t d, dmin;
  [[nodiscard]] int code(int i) const { return two_bits(qs, i); }
  [[nodiscard]] float value(int i) const {
    return half_to_float(d) * static_cast<float>(scales[i / 16] & 15) * static_cast<float>(code(i)) -
           half_to_float(dmin) * static_cast<float>(scales[i / 16] >> 4);
  }
};

// In most types below, a weight is unit * d * its scale * values[its code]. All of those products are exact in a float.
struct CodeTable {
  float unit;
  std::array<int8_t, 16> values;
};

// A grid's code is the index of an element, with a sign above it.
template <size_t kCount>
constexpr CodeTable signed_table(float unit, const std::array<int8_t, kCount>& elements) {
  CodeTable table{unit, {}};
  for (size_t i = 0; i < kCount; i++)
    table.values[i] = elements[i], table.values[std::bit_ceil(kCount) + i] = static_cast<int8_t>(-elements[i]);
  return table;
}

constexpr CodeTable table_of(WeightType type) {
  using enum WeightType;
  if (type == Q3_K) return {1, {-4, -3, -2, -1, 0, 1, 2, 3}};
  if (type == IQ4_XS) return {1, kIq4Values};
  if (type == IQ3_S || type == IQ3_S_TABLE) return signed_table(1, kIq3SElements);
  if (type == IQ3_XXS || type == IQ3_XXS_TABLE) return signed_table(0.25F, kIq3XxsElements);
  // An element is -8, 0 or 8, and the sign is that of a 1 which is added to it.
  if (type == IQ1_S || type == IQ1_M || type == IQ1_TABLE) return {0.125F, {-7, 1, 9, 0, -9, -1, 7, 0}};
  return signed_table(0.125F, kIq2SElements);
}

template <class Block>
float table_value(const Block& block, int code, int i) {
  static constexpr CodeTable kTable = table_of(Block::kInfo.type);
  return kTable.unit * half_to_float(block.half()) * static_cast<float>(block.scale(i / 16)) *
         static_cast<float>(kTable.values[code]);
}

// Q3_K, and the types that are converted to its layout.
template <WeightType kType>
struct ThreeBitBlock {
  static constexpr WeightTypeInfo kInfo{kType,
                                        kType == WeightType::Q3_K        ? "Q3_K"
                                        : kType == WeightType::IQ2_TABLE ? "IQ2_TABLE"
                                                                         : "IQ1_TABLE",
                                        256};
  uint8_t high[32], qs[64], scales[12];
  uint16_t d;
  [[nodiscard]] uint16_t half() const { return d; }
  [[nodiscard]] int scale(int h) const {
    return (scales[h % 8] >> (h / 8 * 4) & 15) + 16 * (scales[8 + h % 4] >> (h / 4 * 2) & 3) - 32;
  }
  [[nodiscard]] int code(int i) const { return two_bits(qs, i) | (high[i % 32] >> i / 32 & 1) << 2; }
  [[nodiscard]] float value(int i) const { return table_value(*this, code(i), i); }
};

// The types that are converted to IQ4_XS's layout.
template <WeightType kType>
struct FourBitBlock {
  static constexpr WeightTypeInfo kInfo{kType, kType == WeightType::IQ3_S_TABLE ? "IQ3_S_TABLE" : "IQ3_XXS_TABLE", 256};
  BlockIQ4_XS layout;
  [[nodiscard]] uint16_t half() const { return layout.d; }
  [[nodiscard]] int scale(int h) const { return layout.scale(h / 2); }
  [[nodiscard]] float value(int i) const { return table_value(*this, layout.code(i), i); }
};

// The grid types have index(n), which names the grid's row for their nth group of 4 or 8 weights, and signs(e), which
// has a bit for each of the 8 weights from 8e on. This gives the codes of those 8, a byte each.
template <class Block>
uint64_t eight_codes(const Block& block, int e) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  const uint64_t signs = ((block.signs(e) * kOnes & 0x8040201008040201) + 0x7f * kOnes) >> 7 & kOnes;
  if constexpr (Block::kGroup == 8) {
    uint64_t x = (*Block::kRows)[block.index(e)];
    x = (x | x << 24) & 0x000000ff000000ff, x = (x | x << 12) & 0x000f000f000f000f;
    return ((x | x << 6) & 3 * kOnes) | signs << 2;
  } else {
    uint64_t x = (*Block::kRows)[block.index(2 * e)] | uint64_t{(*Block::kRows)[block.index(2 * e + 1)]} << 32;
    x = (x | x << 8) & 0x00ff00ff00ff00ff;
    return ((x | x << 4) & 15 * kOnes) | signs << 3;
  }
}

template <class Block>
float grid_value(const Block& block, int i) {
  return table_value(block, static_cast<int>(eight_codes(block, i / 8) >> (i % 8 * 8) & 255), i);
}

// The eighth sign is not stored: it makes the count of negative weights even.
inline unsigned with_even_count(unsigned seven_signs) { return seven_signs | __builtin_parity(seven_signs) << 7; }

// In both XXS types a word has the signs of 32 weights, and then their scale. It is stored as two halves.
inline unsigned xxs_signs(const uint16_t* word, int e) {
  return with_even_count((word[0] | static_cast<uint32_t>(word[1]) << 16) >> (e % 4 * 7) & 127);
}
inline int xxs_scale(const uint16_t* word) { return 2 * (word[1] >> 12) + 1; }

struct BlockIQ3_S {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ3_S, "IQ3_S", 256};
  static constexpr int kGroup = 4;
  static constexpr auto* kRows = &kIq3SRows;
  uint16_t d;
  uint8_t qs[64], qh[8], sign_bytes[32], scales[4];
  [[nodiscard]] uint16_t half() const { return d; }
  [[nodiscard]] int scale(int h) const { return 2 * nibble(scales, h / 2) + 1; }
  [[nodiscard]] int index(int f) const { return qs[f] | (qh[f / 8] >> f % 8 & 1) << 8; }
  [[nodiscard]] unsigned signs(int e) const { return sign_bytes[e]; }
  [[nodiscard]] float value(int i) const { return grid_value(*this, i); }
};

struct BlockIQ3_XXS {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ3_XXS, "IQ3_XXS", 256};
  static constexpr int kGroup = 4;
  static constexpr auto* kRows = &kIq3XxsRows;
  uint16_t d;
  uint8_t qs[64];
  uint16_t words[8][2];
  [[nodiscard]] uint16_t half() const { return d; }
  [[nodiscard]] int scale(int h) const { return xxs_scale(words[h / 2]); }
  [[nodiscard]] int index(int f) const { return qs[f]; }
  [[nodiscard]] unsigned signs(int e) const { return xxs_signs(words[e / 4], e); }
  [[nodiscard]] float value(int i) const { return grid_value(*this, i); }
};

struct BlockIQ2_S {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ2_S, "IQ2_S", 256};
  static constexpr int kGroup = 8;
  static constexpr auto* kRows = &kIq2SRows;
  uint16_t d;
  uint8_t qs[32], sign_bytes[32], qh[8], scales[8];
  [[nodiscard]] uint16_t half() const { return d; }
  [[nodiscard]] int scale(int h) const { return 2 * nibble(scales, h) + 1; }
  [[nodiscard]] int index(int e) const { return qs[e] | (qh[e / 4] >> (e % 4 * 2) & 3) << 8; }
  [[nodiscard]] unsigned signs(int e) const { return sign_bytes[e]; }
  [[nodiscard]] float value(int i) const { return grid_value(*this, i); }
};

struct BlockIQ2_XS {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ2_XS, "IQ2_XS", 256};
  static constexpr int kGroup = 8;
  static constexpr auto* kRows = &kIq2XsRows;
  uint16_t d, qs[32];
  uint8_t scales[8];
  [[nodiscard]] uint16_t half() const { return d; }
  [[nodiscard]] int scale(int h) const { return 2 * nibble(scales, h) + 1; }
  [[nodiscard]] int index(int e) const { return qs[e] & 511; }
  [[nodiscard]] unsigned signs(int e) const { return with_even_count(qs[e] >> 9); }
  [[nodiscard]] float value(int i) const { return grid_value(*this, i); }
};

struct BlockIQ2_XXS {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ2_XXS, "IQ2_XXS", 256};
  static constexpr int kGroup = 8;
  static constexpr auto* kRows = &kIq2XxsRows;
  uint16_t d;
  struct {
    uint8_t qs[4];
    uint16_t word[2];
  } parts[8];
  [[nodiscard]] uint16_t half() const { return d; }
  [[nodiscard]] int scale(int h) const { return xxs_scale(parts[h / 2].word); }
  [[nodiscard]] int index(int e) const { return parts[e / 4].qs[e % 4]; }
  [[nodiscard]] unsigned signs(int e) const { return xxs_signs(parts[e / 4].word, e); }
  [[nodiscard]] float value(int i) const { return grid_value(*this, i); }
};

struct BlockIQ1_S {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ1_S, "IQ1_S", 256};
  static constexpr int kGroup = 8;
  static constexpr auto* kRows = &kIq1SRows;
  uint16_t d;
  uint8_t qs[32];
  uint16_t qh[8];
  [[nodiscard]] uint16_t half() const { return d; }
  [[nodiscard]] int scale(int h) const { return 2 * (qh[h / 2] >> 12 & 7) + 1; }
  [[nodiscard]] int index(int e) const { return qs[e] | (qh[e / 4] >> (e % 4 * 3) & 7) << 8; }
  [[nodiscard]] unsigned signs(int e) const { return (qh[e / 4] >> 15) * 255; }
  [[nodiscard]] float value(int i) const { return grid_value(*this, i); }
};

struct BlockIQ1_M {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ1_M, "IQ1_M", 256};
  static constexpr int kGroup = 8;
  static constexpr auto* kRows = &kIq1SRows;
  uint8_t qs[32], qh[16];
  uint16_t scales[4];  // each ends in a nibble of d
  [[nodiscard]] uint16_t half() const {
    return scales[0] >> 12 | scales[1] >> 12 << 4 | scales[2] >> 12 << 8 | scales[3] >> 12 << 12;
  }
  [[nodiscard]] int scale(int h) const { return 2 * (scales[h / 4] >> (h % 4 * 3) & 7) + 1; }
  [[nodiscard]] int index(int e) const { return qs[e] | (nibble(qh, e) & 7) << 8; }
  [[nodiscard]] unsigned signs(int e) const { return (nibble(qh, e) >> 3) * 255; }
  [[nodiscard]] float value(int i) const { return grid_value(*this, i); }
};

// In the next four types a weight is d * (its code - 1).
template <class Block>
float ternary_value(const Block& block, int i) {
  return half_to_float(block.d) * static_cast<float>(block.code(i) - 1);
}

struct BlockTQ1_0 {
  static constexpr WeightTypeInfo kInfo{WeightType::TQ1_0, "TQ1_0", 256};
  uint8_t qs[52];  // a byte is a fraction with four or five digits in base 3
  uint16_t d;
  [[nodiscard]] int code(int i) const {
    constexpr std::array<uint8_t, 5> kPowers{1, 3, 9, 27, 81};
    const int at = i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48 + i % 4;
    const int digit = i < 160 ? i / 32 : i < 240 ? i / 16 - 10 : i / 4 - 60;
    return 3 * (qs[at] * kPowers[digit] & 255) >> 8;
  }
  [[nodiscard]] float value(int i) const { return ternary_value(*this, i); }
};

struct BlockTQ2_0 {
  static constexpr WeightTypeInfo kInfo{WeightType::TQ2_0, "TQ2_0", 256};
  uint8_t qs[64];
  uint16_t d;
  [[nodiscard]] int code(int i) const { return two_bits(qs, i); }
  [[nodiscard]] float value(int i) const { return ternary_value(*this, i); }
};

struct BlockQ2_0 {
  static constexpr WeightTypeInfo kInfo{WeightType::Q2_0, "Q2_0", 64};
  uint16_t d;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return qs[i / 4] >> (i % 4 * 2) & 3; }
  [[nodiscard]] float value(int i) const { return ternary_value(*this, i); }
};

struct BlockQ1_0 {
  static constexpr WeightTypeInfo kInfo{WeightType::Q1_0, "Q1_0", 128};
  uint16_t d;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return 2 * (qs[i / 8] >> i % 8 & 1); }
  [[nodiscard]] float value(int i) const { return ternary_value(*this, i); }
};

// Its bits are those of a half whose exponent is 8 too small.
inline float e4m3_to_float(uint8_t bits) {
  return (bits & 127) == 127 ? NAN : 256 * half_to_float((bits & 128) << 8 | (bits & 127) << 7);
}

struct BlockF8_E4M3 {
  static constexpr WeightTypeInfo kInfo{WeightType::F8_E4M3, "F8_E4M3", 1};
  uint8_t bits;
  [[nodiscard]] float value(int /*i*/) const { return e4m3_to_float(bits); }
};

struct BlockNVFP4 {
  static constexpr WeightTypeInfo kInfo{WeightType::NVFP4, "NVFP4", 64};
  uint8_t scales[4], qs[32];
  // Halved, since kMxfp4Values are doubled. It has no sign, and the bits of NaN mean 0.
  [[nodiscard]] float scale(int h) const { return scales[h] == 127 ? 0 : 128 * half_to_float((scales[h] & 127) << 7); }
  [[nodiscard]] int code(int i) const { return qs[i / 16 * 8 + i % 8] >> (i / 8 % 2 * 4) & 15; }
  [[nodiscard]] float value(int i) const { return scale(i / 16) * static_cast<float>(kMxfp4Values[code(i)]); }
};

// NVFP4 with 16-bit scales, which also hold the factor of its whole tensor.
struct BlockFP4 {
  static constexpr WeightTypeInfo kInfo{WeightType::FP4, "FP4", 32};
  uint16_t d[2];
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const {
    return half_to_float(d[i / 16]) * static_cast<float>(kMxfp4Values[code(i)]);
  }
};

}  // namespace rekindle
