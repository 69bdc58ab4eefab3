// From each of the card's tiles to vectors in which a lane is a row, so that no sum crosses lanes.
//
// A Format reads a tile's scales when it is made. `operands(i, t, odd, out)` gives the codes that meet
// InputBlock::codes[i][t]; `odd` is i % 2 as a constant, in a format that sets kPairsQuarters. Codes are at most
// kLargest, and exceed the numbers that they stand for by kOffset. kSpan values share a scale.
#pragma once

// A vector has all 16 rows of a tile, or else part 0 has the card's rows g, and part 1 its rows g + 8.
inline constexpr int kParts = kTileRows / kLanes;
#define EACH_PART UNROLLED for (int p = 0; p < kParts; p++)

using Operands = Ints[4][kParts];

// Without a dot product of bytes, pairs of products of 8-bit codes fit in 16 bits only if the codes stay signed.
inline constexpr int kByteOffset = kHasByteDot ? 128 : 0;

SIMD_INLINE Ints each_byte(uint32_t byte) { return (Ints)(Words{} + byte * 0x01010101U); }

SIMD_INLINE Ints shift_by_row(int p, Ints words, uint32_t upper_bits, uint32_t lower_bits) {
  return (Ints)((Words)words >> (Words)by_row(p, (Ints)(Words{} + upper_bits), (Ints)(Words{} + lower_bits)));
}

SIMD_INLINE Ints byte_of(Ints words, int index) { return shift_right(words, 8 * index) & 255; }
SIMD_INLINE Reals low_halves(Ints words) { return high_halves(shift_left(words, 16)); }

SIMD_INLINE void unpack_codes(const Codes4& codes, int i, int t, Operands& out) {
  Ints words[4];
  words_of_lanes(codes.words[i], t, words);
  UNROLLED for (int k = 0; k < 4; k++) EACH_PART out[k][p] = shift_by_row(p, words[k], 0, 4) & each_byte(15);
}

template <class Codes>
struct CodeReader;

template <>
struct CodeReader<Codes4> {
  static constexpr int kLargest = 15;
  const Codes4& codes;

  SIMD_INLINE explicit CodeReader(const Codes4& codes) : codes(codes) {}
  SIMD_INLINE void read(int i, int t, Operands& out) const { unpack_codes(codes, i, t, out); }
};

template <>
struct CodeReader<Codes5> {
  static constexpr int kLargest = 31;
  const Codes4& low;
  Ints fifth[4][kQuarters];

  SIMD_INLINE explicit CodeReader(const Codes5& codes) : low(codes.low) {
    UNROLLED for (int t = 0; t < 4; t++) words_of_lanes(codes.fifth, t, fifth[t]);
  }
  SIMD_INLINE void read(int i, int t, Operands& out) const {
    unpack_codes(low, i, t, out);
    EACH_PART {
      const Ints bits = by_row(p, shift_left(fifth[t][i], 4), fifth[t][i]);
      UNROLLED for (int k = 0; k < 4; k++) out[k][p] |= shift_right(bits, k) & each_byte(16);
    }
  }
};

template <>
struct CodeReader<Codes8> {
  static constexpr int kLargest = 255;
  const Codes8& codes;

  SIMD_INLINE explicit CodeReader(const Codes8& codes) : codes(codes) {}
  SIMD_INLINE void read(int i, int t, Operands& out) const {
    Ints upper[4], lower[4];
    words_of_lanes(codes.words[i], t, upper), words_of_lanes(codes.words[kQuarters + i], t, lower);
    UNROLLED for (int k = 0; k < 4; k++) EACH_PART out[k][p] = by_row(p, upper[k], lower[k]) ^ each_byte(kByteOffset);
  }
};

template <const std::array<int8_t, 16>& kValues, int kOffset>
SIMD_INLINE void look_up_codes(Operands& codes) {
  static constexpr std::array kTable = [] {
    std::array<uint8_t, 16> table{};
    for (int i = 0; i < 16; i++) table[i] = static_cast<uint8_t>(kValues[i] + kOffset);
    return table;
  }();
  UNROLLED for (int k = 0; k < 4; k++) EACH_PART codes[k][p] = look_up(kTable.data(), codes[k][p]);
}

// A format with coarse inputs has integer `scales` for its spans, and `value` turns their sum into a float.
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
  SIMD_INLINE void operands(int i, int t, bool /*odd*/, Operands& out) const { reader.read(i, t, out); }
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
      d[p] = high_halves(by_row(p, shift_left(both, 16), both));
    }
  }
  // The card multiplies by 4 * code and by d / 4, which changes no bit.
  SIMD_INLINE void operands(int i, int t, bool odd, Operands& out) const {
    Ints words[2][4];
    UNROLLED for (int v = 0; v < 2; v++) words_of_lanes(tile.codes[i + i / 2 + v], t, words[v]);
    UNROLLED for (int s = 0; s < 2; s++) {
      const int at = (odd ? 2 : 0) + 3 * s;
      const Ints a = words[at / 4][at % 4], b = words[(at + 1) / 4][(at + 1) % 4],
                 c = words[(at + 2) / 4][(at + 2) % 4];
      const Ints spread =
          (shift_left(a, 4) & each_byte(0x30)) | (shift_left(b, 2) & each_byte(0x0c)) | (c & each_byte(3));
      EACH_PART {
        out[2 * s][p] = (shift_right(by_row(p, a, b), 2) & each_byte(63)) ^ each_byte(32);
        out[2 * s + 1][p] = (by_row(p, shift_right(c, 2) & each_byte(63), spread)) ^ each_byte(32);
      }
    }
  }
  [[nodiscard]] SIMD_INLINE Reals value(int p, Ints sum, const InputBlock& /*x*/) const { return d[p] * to_reals(sum); }
};

template <>
struct Format<IQ4XSTile> {
  static constexpr int kSpan = 32, kLargest = 255, kOffset = kByteOffset;
  static constexpr bool kPairsQuarters = false;
  const Codes4& codes;
  Ints scales[8][kParts];
  Reals d[kParts];

  SIMD_INLINE explicit Format(const IQ4XSTile& tile) : codes(tile.codes) {
    EACH_PART {
      Ints header[2];
      words_of_rows(tile.header, p, header);
      d[p] = low_halves(header[0]);
      UNROLLED for (int s = 0; s < 8; s++) scales[s][p] =
          ((shift_right(header[1], 4 * s) & 15) | (shift_right(header[0], 12 + 2 * s) & 48)) - 32;
    }
  }
  SIMD_INLINE void operands(int i, int t, bool /*odd*/, Operands& out) const {
    unpack_codes(codes, i, t, out);
    look_up_codes<kIq4Values, kOffset>(out);
  }
  [[nodiscard]] SIMD_INLINE Reals value(int p, Ints sum, const InputBlock& /*x*/) const { return d[p] * to_reals(sum); }
};

// A format with fine inputs has a `value` for each 32 of them: the first or second of a quarter.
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
  SIMD_INLINE void operands(int i, int t, bool /*odd*/, Operands& out) const {
    reader.read(i, t, out);
    if constexpr (kIsFp4) look_up_codes<kMxfp4Values, kOffset>(out);
    if constexpr (kType == IQ4_NL) look_up_codes<kIq4Values, kOffset>(out);
  }
  // As `fine_scale` in codes.h.
  [[nodiscard]] SIMD_INLINE Reals scale(int field, int p, int i, int second) const {
    if constexpr (kType == MXFP4) {
      const Ints e = byte_of(scales[field][p][i / 2], i % 2 * 2 + second);
      return (Reals)larger(shift_left(e - 1, 23), shift_left(e + 1, 21));
    } else {
      return second ? high_halves(scales[field][p][i]) : low_halves(scales[field][p][i]);
    }
  }
  [[nodiscard]] SIMD_INLINE Reals value(int p, int i, int second, const Ints* dots, const InputBlock& x) const {
    const Reals scaled = scale(0, p, i, second) * to_reals(dots[0]);
    if constexpr (Tile::kHasTwoScales) {
      const Ints other = kType == FP4 ? dots[32 / kSpan - 1] : -splat_word(x.long_sums + 2 * i + second);
      return fma(scale(1, p, i, second), to_reals(other), scaled);
    }
    return scaled;
  }
};
