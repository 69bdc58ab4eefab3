// How the types of weights/small_blocks.h that have a kernel are read from a tile.
#pragma once
#include "device/cpu/simd/formats.h"

template <>
struct Format<WeightType::Q2_K> : Rows<WeightType::Q2_K> {
  static constexpr Scheme kScheme{Scaling::kPer256, run_for(3, 16), true, 16};
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return byte_field(word(0, 4 + s / 4 * 8 + g), s % 4 * 2, 2);
  }
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int i) const { return shift_right(word(0, i / 4), i % 4 * 8) & 15; }
  [[nodiscard]] SIMD_INLINE Ints offsets(int pair) const {
    const Ints two = shift_right(word(0, pair / 2), pair % 2 * 16 + 4);
    return (two & 15) | (shift_left(two, 8) & 0xf0000);
  }
};

// Codes that stand for the values of a table. As in Q6_K, a bias makes those unsigned.
template <WeightType kType, int kSpan>
struct TableFormat : Rows<kType> {
  static constexpr CodeTable kTable = table_of(kType);
  static constexpr int kBias = -std::ranges::min(kTable.values);
  static constexpr auto kCodes = biased(kTable.values, kBias);
  static constexpr Scheme kScheme{Scaling::kPer256, run_for(2 * kBias, kSpan), !kHasByteDot, kSpan, kHasByteDot};

  [[nodiscard]] SIMD_INLINE Reals scale(int /*s*/) const { return kTable.unit * load_halves(this->scalars(0, 0)); }
  [[nodiscard]] SIMD_INLINE Reals offset_scale(int /*s*/) const { return kBias * scale(0); }
};

template <WeightType kType>
struct ThreeBits : TableFormat<kType, 16> {
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    const Ints code =
        byte_field(this->word(0, 8 + s / 4 * 8 + g), s % 4 * 2, 2) | byte_field(this->word(0, g), s, 1, 2);
    return kType == WeightType::Q3_K ? code : look_up(this->kCodes.data(), code);
  }
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int i) const {
    const Ints four =
        byte_field(this->word(0, 24 + i / 4 % 2), i / 8 * 4, 4) | byte_field(this->word(0, 26), i / 4 * 2, 2, 4);
    return unsigned_byte(four, i % 4) - 32;
  }
  [[nodiscard]] SIMD_INLINE Ints offsets(int pair) const {
    return short_pair(sub_scale(2 * pair), sub_scale(2 * pair + 1));
  }
};
template <>
struct Format<WeightType::Q3_K> : ThreeBits<WeightType::Q3_K> {};
template <>
struct Format<WeightType::IQ2_TABLE> : ThreeBits<WeightType::IQ2_TABLE> {};
template <>
struct Format<WeightType::IQ1_TABLE> : ThreeBits<WeightType::IQ1_TABLE> {};

// The converted scales are positive, so the top one of their 6 bits is always set.
template <WeightType kType>
struct FourBitTable : TableFormat<kType, 32> {
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return look_up(this->kCodes.data(), this->split_nibbles(0, 1 + 4 * s, g));
  }
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int s) const {
    return (shift_right(this->word(0, 0), 4 * s) & 15) |
           shift_left(shift_right(load_shorts(this->scalars(0, 1)), 2 * s) & 1, 4);
  }
  [[nodiscard]] SIMD_INLINE Ints offsets(int pair) const {
    return short_pair(sub_scale(2 * pair), sub_scale(2 * pair + 1));
  }
};
template <>
struct Format<WeightType::IQ3_S_TABLE> : FourBitTable<WeightType::IQ3_S_TABLE> {};
template <>
struct Format<WeightType::IQ3_XXS_TABLE> : FourBitTable<WeightType::IQ3_XXS_TABLE> {};

template <>
struct Format<WeightType::FP4> : Rows<WeightType::FP4> {
  static constexpr Scheme kScheme{Scaling::kPer32, run_for(24, 16), false, 16};
  static constexpr int kBias = 12;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return look_up(kMxfp4Codes.data(), split_nibbles(s, 0, g));
  }
};
