// How each weight type is read from a tile. A sub-block is 32 weights of a row, and a group is 4 of them.
#pragma once

// An instruction set defines the one of these that kHasByteDot selects.
Ints add_byte_dot(Ints sums, Ints a, Ints b);
Shorts multiply_bytes(Ints a, Ints b);

// A tile is two vectors high, so that each broadcast input serves two products.
inline constexpr int kTileRows = 2 * kLanes;

enum class Scaling : uint8_t {
  kNone,    // floats
  kPer32,   // a float scale for each sub-block
  kPer256,  // integer scales within a float scale for the stretch
};

// The arithmetic of a weight type. Types with equal schemes share their loops for several tokens.
struct Scheme {
  Scaling scaling;
  // Unsigned codes go through byte products, and this many of their results fit in 16 bits. 0: the codes are signed,
  // and are widened to 16 bits instead. With a byte dot product all codes are bytes and nothing overflows.
  int run = 0;
  // kPer32: the weights have a minimum to add. kPer256: they have integer offsets to take away.
  bool offset = false;
  int scale_span = 32;  // with kPer32, 16 means that `offset_scale` is the scale of a sub-block's second half
  // kPer256: the codes' bias comes off at the start of each dot product, and not through offsets.
  bool starts_biased = false;
};

// A run does not cross from one scale to the next.
constexpr int run_for(int largest_code, int scale_span = 32) {
  const int fits = largest_code < 16 ? 8 : largest_code < 32 ? 4 : largest_code < 64 ? 2 : 1;
  return kHasByteDot ? 8 : std::min(fits, scale_span / 4);
}
inline constexpr int kFullRangeRun = kHasByteDot ? 8 : 0;
inline constexpr int kFullRangeBias = kHasByteDot && !kSignedCodes ? 128 : 0;

constexpr std::array<int8_t, 16> biased(std::array<int8_t, 16> table, int bias) {
  for (int8_t& value : table) value = static_cast<int8_t>(value + bias);
  return table;
}
inline constexpr auto kIq4Codes = biased(kIq4Values, kFullRangeBias);
inline constexpr auto kMxfp4Codes = biased(kMxfp4Values, 12);

// `bits` of each byte from bit `from` up, moved to bit `to`.
SIMD_INLINE Ints byte_field(Ints word, int from, int bits, int to = 0) {
  if (kHasByteShifts && from + bits == 8 && to == 0) return (Ints)((Bytes)word >> from);
  const Ints moved = from >= to ? shift_right(word, from - to) : shift_left(word, to - from);
  return moved & (((1 << bits) - 1) << to) * 0x01010101;
}
SIMD_INLINE Ints unsigned_byte(Ints word, int index) { return shift_right(word, 8 * index) & 255; }
SIMD_INLINE Ints signed_byte(Ints word, int index) { return shift_left(word, 24 - 8 * index) >> 24; }
SIMD_INLINE Ints short_pair(Ints low, Ints high) { return (low & 0xffff) | shift_left(high, 16); }

// One vector of rows within a stretch of a tile.
template <WeightType kType>
struct Rows {
  static constexpr BlockParts kParts = parts_of(kType);
  static constexpr int kBlockBytes = info(kType).block_bytes * kTileRows;

  const std::byte* stretch;
  int half;

  [[nodiscard]] SIMD_INLINE Ints word(int block, int index) const {
    return load<Ints>(stretch + block * kBlockBytes + (2 * index + half) * sizeof(Ints));
  }
  [[nodiscard]] SIMD_INLINE const std::byte* scalars(int block, int index) const {
    return stretch + block * kBlockBytes + 2 * kParts.words * sizeof(Ints) +
           (2 * index + half) * kLanes * kParts.scalar_bytes;
  }
  // Group g of the 16 bytes from word `first`, whose low nibbles come before their high ones.
  [[nodiscard]] SIMD_INLINE Ints split_nibbles(int block, int first, int g) const {
    return byte_field(word(block, first + g % 4), g / 4 * 4, 4);
  }

  [[nodiscard]] SIMD_INLINE Reals scale(int s) const { return load_halves(scalars(s, 0)); }
  [[nodiscard]] SIMD_INLINE Reals offset_scale(int s) const { return load_halves(scalars(s, 1)); }
};

// Each has kScheme. Integer types have codes(s, g), which exceed their values by kBias.
// kPer256 types add sub_scale(i), and those with offsets add offsets(i), a pair of shorts
// to go with pair i of the inputs' sums.
template <WeightType kType>
struct Format;

template <>
struct Format<WeightType::F32> : Rows<WeightType::F32> {
  static constexpr Scheme kScheme{Scaling::kNone};
  [[nodiscard]] SIMD_INLINE Reals weights(int i) const { return (Reals)word(i, 0); }
};

template <>
struct Format<WeightType::F16> : Rows<WeightType::F16> {
  static constexpr Scheme kScheme{Scaling::kNone};
  [[nodiscard]] SIMD_INLINE Reals weights(int i) const { return load_halves(scalars(i, 0)); }
};

template <>
struct Format<WeightType::BF16> : Rows<WeightType::BF16> {
  static constexpr Scheme kScheme{Scaling::kNone};
  [[nodiscard]] SIMD_INLINE Reals weights(int i) const { return (Reals)shift_left(load_shorts(scalars(i, 0)), 16); }
};

template <>
struct Format<WeightType::Q8_0> : Rows<WeightType::Q8_0> {
  static constexpr Scheme kScheme{Scaling::kPer32, kFullRangeRun};
  static constexpr int kBias = kFullRangeBias;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return word(s, g) ^ static_cast<int32_t>(kBias * 0x01010101U);
  }
};

template <WeightType kType, bool kMinimum>
struct FourBits : Rows<kType> {
  static constexpr Scheme kScheme{Scaling::kPer32, run_for(15), kMinimum};
  static constexpr int kBias = kMinimum ? 0 : 8;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const { return this->split_nibbles(s, 0, g); }
};
template <>
struct Format<WeightType::Q4_0> : FourBits<WeightType::Q4_0, false> {};
template <>
struct Format<WeightType::Q4_1> : FourBits<WeightType::Q4_1, true> {};

template <WeightType kType, bool kMinimum>
struct FiveBits : Rows<kType> {
  static constexpr Scheme kScheme{Scaling::kPer32, run_for(31), kMinimum};
  static constexpr int kBias = kMinimum ? 0 : 16;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return this->split_nibbles(s, 1, g) | byte_field(this->word(s, 0), g, 1, 4);
  }
};
template <>
struct Format<WeightType::Q5_0> : FiveBits<WeightType::Q5_0, false> {};
template <>
struct Format<WeightType::Q5_1> : FiveBits<WeightType::Q5_1, true> {};

template <>
struct Format<WeightType::IQ4_NL> : Rows<WeightType::IQ4_NL> {
  static constexpr Scheme kScheme{Scaling::kPer32, kFullRangeRun};
  static constexpr int kBias = kFullRangeBias;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const { return look_up(kIq4Codes.data(), split_nibbles(s, 0, g)); }
};

template <>
struct Format<WeightType::MXFP4> : Rows<WeightType::MXFP4> {
  static constexpr Scheme kScheme{Scaling::kPer32, run_for(24)};
  static constexpr int kBias = 12;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return look_up(kMxfp4Codes.data(), split_nibbles(s, 0, g));
  }
  [[nodiscard]] SIMD_INLINE Reals scale(int s) const {
    const Ints exponent = load_bytes(scalars(s, 0));
    return (Reals)(exponent < 2 ? shift_left(exponent + 1, 21) : shift_left(exponent - 1, 23));
  }
};

// Q4_K and Q5_K keep their 6-bit scales and minimums in words 0 to 2.
template <WeightType kType, int kLargestCode>
struct SixBitScales : Rows<kType> {
  static constexpr Scheme kScheme{Scaling::kPer256, run_for(kLargestCode), true};
  // Four scales (`which` is 0) or minimums (1), a byte each.
  [[nodiscard]] SIMD_INLINE Ints four(int which, bool upper) const {
    const Ints own = this->word(0, which);
    return upper ? byte_field(this->word(0, 2), 4 * which, 4) | byte_field(own, 6, 2, 4) : byte_field(own, 0, 6);
  }
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int s) const { return unsigned_byte(four(0, s >= 4), s % 4); }
  [[nodiscard]] SIMD_INLINE Ints offsets(int pair) const {
    const Ints minimums = four(1, pair >= 2);
    return unsigned_byte(minimums, pair % 2 * 2) | shift_left(unsigned_byte(minimums, pair % 2 * 2 + 1), 16);
  }
  [[nodiscard]] SIMD_INLINE Ints nibbles(int first, int s, int g) const {
    return byte_field(this->word(0, first + s / 2 * 8 + g), s % 2 * 4, 4);
  }
};

template <>
struct Format<WeightType::Q4_K> : SixBitScales<WeightType::Q4_K, 15> {
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const { return nibbles(3, s, g); }
};

template <>
struct Format<WeightType::Q5_K> : SixBitScales<WeightType::Q5_K, 31> {
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return nibbles(11, s, g) | byte_field(word(0, 3 + g), s, 1, 4);
  }
};

template <>
struct Format<WeightType::Q6_K> : Rows<WeightType::Q6_K> {
  static constexpr Scheme kScheme{Scaling::kPer256, run_for(63), !kHasByteDot, 16, kHasByteDot};
  static constexpr int kBias = 32;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    const Ints low = byte_field(word(0, s / 4 * 16 + s % 2 * 8 + g), s / 2 % 2 * 4, 4);
    return low | byte_field(word(0, 32 + s / 4 * 8 + g), s % 4 * 2, 2, 4);
  }
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int i) const { return signed_byte(word(0, 48 + i / 4), i % 4); }
  [[nodiscard]] SIMD_INLINE Ints offsets(int pair) const {
    return short_pair(sub_scale(2 * pair), sub_scale(2 * pair + 1));
  }
  [[nodiscard]] SIMD_INLINE Reals offset_scale(int /*s*/) const { return kBias * scale(0); }
};

template <>
struct Format<WeightType::IQ4_XS> : Rows<WeightType::IQ4_XS> {
  static constexpr Scheme kScheme{Scaling::kPer256, kFullRangeRun, false, 32, kHasByteDot};
  static constexpr int kBias = kFullRangeBias;
  [[nodiscard]] SIMD_INLINE Ints codes(int s, int g) const {
    return look_up(kIq4Codes.data(), split_nibbles(0, 1 + 4 * s, g));
  }
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int s) const {
    const Ints high = shift_right(load_shorts(scalars(0, 1)), 2 * s) & 3;
    return ((shift_right(word(0, 0), 4 * s) & 15) | shift_left(high, 4)) - 32;
  }
};
