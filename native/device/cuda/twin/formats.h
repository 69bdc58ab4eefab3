// From each of the card's tiles to codes of a byte each, and to scales in vectors where a lane is a row.
//
// A Format reads a tile's scales when it is made. `unpack(i, t, odd, out)` gives the codes that meet
// InputBlock::codes[i][t], laid out as by `words_of_lanes`. `odd` is i % 2 as a constant, in a format that sets
// kPairsQuarters. Codes are at most kLargest, and exceed the numbers that they stand for by kOffset. kSpan values
// share a scale.
#pragma once

// A vector has all 16 rows of a tile, or else part 0 has the card's rows g, and part 1 its rows g + 8.
inline constexpr int kParts = kTileRows / kLanes;
#define EACH_PART UNROLLED for (int p = 0; p < kParts; p++)
#define EACH_WORD UNROLLED for (int k = 0; k < 4; k++)

// Four codes of each row g, and the same four of row g + 8.
struct RowCodes {
  Ints upper, lower;
};
using QuarterCodes = RowCodes[4];

// Without a dot product of bytes, pairs of products of 8-bit codes fit in 16 bits only if the codes stay signed.
inline constexpr int kByteOffset = kHasByteDot ? 128 : 0;

SIMD_INLINE Ints each_byte(uint32_t byte) { return (Ints)(Words{} + byte * 0x01010101U); }

SIMD_INLINE Ints byte_of(Ints words, int index) { return shift_right(words, 8 * index) & 255; }
SIMD_INLINE Reals low_halves(Ints words) { return high_halves(shift_left(words, 16)); }
SIMD_INLINE Ints top_six_bits(Ints words) { return shift_right(words, 2) & each_byte(63); }

template <class Codes>
struct CodeReader;

template <>
struct CodeReader<Codes4> {
  static constexpr int kLargest = 15;
  const Codes4& codes;

  SIMD_INLINE explicit CodeReader(const Codes4& codes) : codes(codes) {}
  SIMD_INLINE void read(int i, int t, QuarterCodes& out) const {
    Ints words[4];
    words_of_lanes(codes.words[i], t, words);
    EACH_WORD out[k] = {words[k] & each_byte(15), shift_right(words[k], 4) & each_byte(15)};
  }
};

template <>
struct CodeReader<Codes5> {
  static constexpr int kLargest = 31;
  CodeReader<Codes4> low;
  Ints fifth[4 / kCardLanes][kQuarters];

  SIMD_INLINE explicit CodeReader(const Codes5& codes) : low(codes.low) {
    UNROLLED for (int t = 0; t < 4; t += kCardLanes) words_of_lanes(codes.fifth, t, fifth[t / kCardLanes]);
  }
  SIMD_INLINE void read(int i, int t, QuarterCodes& out) const {
    low.read(i, t, out);
    const Ints bits = fifth[t / kCardLanes][i];
    EACH_WORD out[k].upper |= shift_left(bits, 4 - k) & each_byte(16),
        out[k].lower |= shift_right(bits, k) & each_byte(16);
  }
};

template <>
struct CodeReader<Codes8> {
  static constexpr int kLargest = 255;
  const Codes8& codes;

  SIMD_INLINE explicit CodeReader(const Codes8& codes) : codes(codes) {}
  SIMD_INLINE void read(int i, int t, QuarterCodes& out) const {
    Ints upper[4], lower[4];
    words_of_lanes(codes.words[i], t, upper), words_of_lanes(codes.words[kQuarters + i], t, lower);
    EACH_WORD out[k] = {upper[k] ^ each_byte(kByteOffset), lower[k] ^ each_byte(kByteOffset)};
  }
};

template <const std::array<int8_t, 16>& kValues, int kOffset>
SIMD_INLINE void look_up_codes(QuarterCodes& codes) {
  static constexpr std::array kTable = [] {
    std::array<uint8_t, 16> table{};
    for (int i = 0; i < 16; i++) table[i] = static_cast<uint8_t>(kValues[i] + kOffset);
    return table;
  }();
  EACH_WORD codes[k] = {look_up(kTable.data(), codes[k].upper), look_up(kTable.data(), codes[k].lower)};
}

// With coarse inputs, the `factors` of a quarter's spans are integers, and `value` turns their sum into a float.
template <class Tile>
struct Format;

template <WeightType kType>
struct Format<KTile<kType>> {
  using Reader = CodeReader<typename KTile<kType>::Codes>;
  static constexpr int kSpan = 32, kLargest = Reader::kLargest, kOffset = 0;
  static constexpr bool kPairsQuarters = false;
  Reader reader;
  Ints scales[8][kParts], minimums[4][kParts];  // two minimums to a word, as in InputBlock::paired_sums
  Reals d[kParts], dmin[kParts];

  static SIMD_INLINE Ints last_four(Ints nibbles, Ints tops) {
    return (nibbles & each_byte(15)) | (shift_right(tops, 2) & each_byte(0x30));
  }
  SIMD_INLINE explicit Format(const KTile<kType>& tile) : reader(tile.codes) {
    EACH_PART {
      Ints header[4];
      words_of_rows(tile.header, p, header);
      d[p] = low_halves(header[0]), dmin[p] = high_halves(header[0]);
      const Ints scale_bytes[2] = {header[1] & each_byte(63), last_four(header[3], header[1])};
      const Ints minimum_bytes[2] = {header[2] & each_byte(63), last_four(shift_right(header[3], 4), header[2])};
      UNROLLED for (int s = 0; s < 8; s++) scales[s][p] = byte_of(scale_bytes[s / 4], s % 4);
      UNROLLED for (int s = 0; s < 4; s++) minimums[s][p] = shift_right(minimum_bytes[s / 2], s % 2 * 8) & 0x00ff00ff;
    }
  }
  SIMD_INLINE void unpack(int i, int t, bool /*odd*/, QuarterCodes& out) const { reader.read(i, t, out); }
  [[nodiscard]] SIMD_INLINE auto factors(int i) const { return scales + i * kQuarterValues / kSpan; }
  [[nodiscard]] SIMD_INLINE Reals value(int p, Ints sum, const InputBlock& x) const {
    Ints negated{};
    UNROLLED for (int s = 0; s < 4; s++) negated = add_short_dot(negated, minimums[s][p], splat_word(x.paired_sums[s]));
    return fma(d[p], to_reals(sum), dmin[p] * to_reals(negated));
  }
};

template <>
struct Format<Q6KTile> {
  static constexpr int kSpan = 16, kLargest = 63, kOffset = 32;
  static constexpr bool kPairsQuarters = true;
  const Q6KTile& tile;
  Ints scales[16][kParts];
  Reals d[kParts];

  SIMD_INLINE explicit Format(const Q6KTile& tile) : tile(tile) {
    EACH_PART {
      Ints bytes[4];
      words_of_rows(tile.scales, p, bytes);
      UNROLLED for (int j = 0; j < 16; j++) scales[j][p] = shift_left(bytes[j / 4], 24 - j % 4 * 8) >> 24;
      const Ints both = eight_words(tile.d);
      d[p] = high_halves(rows_of_part(p, 0, shift_left(both, 16), both));
    }
  }
  // The card multiplies by 4 * code and by d / 4, which changes no bit.
  SIMD_INLINE void unpack(int i, int t, bool odd, QuarterCodes& out) const {
    Ints words[2][4];
    UNROLLED for (int v = 0; v < 2; v++) words_of_lanes(tile.codes[i + i / 2 + v], t, words[v]);
    UNROLLED for (int s = 0; s < 2; s++) {
      const int at = (odd ? 2 : 0) + 3 * s;
      const Ints a = words[at / 4][at % 4], b = words[(at + 1) / 4][(at + 1) % 4],
                 c = words[(at + 2) / 4][(at + 2) % 4];
      const Ints spread =
          (shift_left(a, 4) & each_byte(0x30)) | (shift_left(b, 2) & each_byte(0x0c)) | (c & each_byte(3));
      out[2 * s] = {top_six_bits(a) ^ each_byte(32), top_six_bits(b) ^ each_byte(32)};
      out[2 * s + 1] = {top_six_bits(c) ^ each_byte(32), spread ^ each_byte(32)};
    }
  }
  [[nodiscard]] SIMD_INLINE auto factors(int i) const { return scales + i * kQuarterValues / kSpan; }
  [[nodiscard]] SIMD_INLINE Reals value(int p, Ints sum, const InputBlock& /*x*/) const { return d[p] * to_reals(sum); }
};

template <>
struct Format<IQ4XSTile> {
  static constexpr int kSpan = 32, kLargest = 255, kOffset = kByteOffset;
  static constexpr bool kPairsQuarters = false;
  CodeReader<Codes4> reader;
  Ints scales[8][kParts];
  Reals d[kParts];

  SIMD_INLINE explicit Format(const IQ4XSTile& tile) : reader(tile.codes) {
    EACH_PART {
      Ints header[2];
      words_of_rows(tile.header, p, header);
      d[p] = low_halves(header[0]);
      UNROLLED for (int s = 0; s < 8; s++) scales[s][p] =
          ((shift_right(header[1], 4 * s) & 15) | (shift_right(header[0], 12 + 2 * s) & 48)) - 32;
    }
  }
  SIMD_INLINE void unpack(int i, int t, bool /*odd*/, QuarterCodes& out) const {
    reader.read(i, t, out);
    look_up_codes<kIq4Values, kOffset>(out);
  }
  [[nodiscard]] SIMD_INLINE auto factors(int i) const { return scales + i * kQuarterValues / kSpan; }
  [[nodiscard]] SIMD_INLINE Reals value(int p, Ints sum, const InputBlock& /*x*/) const { return d[p] * to_reals(sum); }
};

// With fine inputs, each block of 32 has a `value` of its own.
template <WeightType kType>
struct Format<FineTile<kType>> {
  using enum WeightType;
  using Tile = FineTile<kType>;
  using Reader = CodeReader<typename Tile::Codes>;
  static constexpr bool kIsFp4 = kType == MXFP4 || kType == FP4, kIsWide = kType == Q8_0 || kType == IQ4_NL;
  static constexpr int kSpan = kType == FP4 ? 16 : 32;
  static constexpr int kOffset = kIsWide ? kByteOffset : (kIsFp4 ? 16 : Tile::kOffset);
  static constexpr int kLargest = kIsWide ? 255 : (kIsFp4 ? 28 : Reader::kLargest);
  static constexpr bool kPairsQuarters = false;
  static constexpr int kFields = Tile::kHasTwoScales ? 2 : 1;
  Reader reader;
  Ints scales[kFields][kParts][sizeof(typename Tile::Scales) / 4];

  SIMD_INLINE explicit Format(const Tile& tile) : reader(tile.codes) {
    UNROLLED for (int field = 0; field < kFields; field++)
        EACH_PART words_of_rows(tile.scales[field], p, scales[field][p]);
  }
  SIMD_INLINE void unpack(int i, int t, bool /*odd*/, QuarterCodes& out) const {
    reader.read(i, t, out);
    if constexpr (kIsFp4) look_up_codes<kMxfp4Values, kOffset>(out);
    if constexpr (kType == IQ4_NL) look_up_codes<kIq4Values, kOffset>(out);
  }

  // Of the two blocks of a quarter. Tokens share them.
  struct Factors {
    Reals of[2][kParts][kFields];
  };
  [[nodiscard]] SIMD_INLINE Factors factors(int i) const {
    Factors factors;
    UNROLLED for (int s = 0; s < 2; s++) EACH_PART UNROLLED for (int field = 0; field < kFields; field++) {
      if constexpr (kType == MXFP4) {
        // This is 2^(e - 128). The second form is the larger for e < 2, where the power is subnormal.
        const Ints e = byte_of(scales[field][p][i / 2], i % 2 * 2 + s);
        factors.of[s][p][field] = (Reals)larger(shift_left(e - 1, 23), shift_left(e + 1, 21));
      } else {
        factors.of[s][p][field] = s == 0 ? low_halves(scales[field][p][i]) : high_halves(scales[field][p][i]);
      }
    }
    return factors;
  }
  // `last_sum` is that of the block's second span, in FP4.
  static SIMD_INLINE Reals value(const Reals (&factors)[kFields], Ints sum, Ints last_sum, int negated_inputs) {
    const Reals scaled = factors[0] * to_reals(sum);
    if constexpr (!Tile::kHasTwoScales) return scaled;
    return fma(factors[kFields - 1], to_reals(kType == FP4 ? last_sum : Ints{} - negated_inputs), scaled);
  }
};
