// The products of the tiles of under 4 bits, in the manner of weights.h.
#pragma once
#include "device/cuda/kernels/small_codes.h"
#include "device/cuda/kernels/weights.h"

namespace rekindle::cuda {

// `operands(j)` has signed bytes, and `scale(n, h)` is that of the nth kSpan values of row g + 8h.
template <WeightType kType, int kSpan, class Operands, class Scale>
DEVICE_INLINE void add_scaled(float (&total)[4], const Inputs<CoarseInput>& x, uint32_t d, Operands operands,
                              Scale scale) {
  constexpr float kUnit = table_of(kType).unit;
  int sum[4] = {};
#pragma unroll
  for (int n = 0; n < kBlock / kSpan; n++) {
    int dot[4] = {};
    if constexpr (kSpan == 16) {
      const RowWords w = operands(n);
      mma_s8_k16(dot, w.upper, w.lower, x.codes[n]);
    } else {
      const RowWords first = operands(2 * n), second = operands(2 * n + 1);
      mma_s8_k32(dot, first.upper, first.lower, second.upper, second.lower, x.codes[2 * n], x.codes[2 * n + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) sum[i] += dot[i] * scale(n, i / 2);
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float scaled = from_half(d >> i / 2 * 16 & 0xffff) * kUnit * static_cast<float>(sum[i]);
    total[i] = fmaf(scaled, of_token(x.scale, i), total[i]);
  }
}

template <>
struct Weights<Q2KTile> {
  static constexpr bool kRoomForTwo = true;
  uint32_t codes[8], scales[8], d[2];

  DEVICE_INLINE void load(const Q2KTile& tile, int lane) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      unpack_words(codes, 4 * h, load_streaming(&tile.codes[h][lane]));
      unpack_words(scales, 4 * h, load_streaming(&tile.scales[lane / 4 + 8 * h]));
      d[h] = tile.d[lane / 4 + 8 * h];
    }
  }

  // The scale of word j in row g + 8h, or with a `shift` of 4 its minimum.
  DEVICE_INLINE uint32_t factor(int j, int h, int shift) const {
    return scales[4 * h + j / 4] >> (j % 4 * 8 + shift) & 15;
  }

  // A code times its scale fits in a byte, so the tensor cores do all the sums.
  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<CoarseInput>& x, int /*lane*/) const {
    int sum[4] = {}, offset[4] = {};
#pragma unroll
    for (int j = 0; j < 16; j += 2) {
      constexpr uint32_t kOnes = 0x01010101;
      const RowWords first = q2k_codes(codes[j / 2], j), second = q2k_codes(codes[j / 2], j + 1);
      mma_s8_k32(sum, first.upper * factor(j, 0, 0), first.lower * factor(j, 1, 0), second.upper * factor(j + 1, 0, 0),
                 second.lower * factor(j + 1, 1, 0), x.codes[j], x.codes[j + 1]);
      mma_s8_k32(offset, kOnes * factor(j, 0, 4), kOnes * factor(j, 1, 4), kOnes * factor(j + 1, 0, 4),
                 kOnes * factor(j + 1, 1, 4), x.codes[j], x.codes[j + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float minimum = from_half(d[i / 2] >> 16) * static_cast<float>(offset[i]);
      total[i] = fmaf(fmaf(from_half(d[i / 2] & 0xffff), static_cast<float>(sum[i]), -minimum), of_token(x.scale, i),
                      total[i]);
    }
  }
};

template <WeightType kType>
struct Weights<ThreeBitTile<kType>> {
  static constexpr bool kRoomForTwo = true;
  uint32_t codes[12], scales[8], d;

  DEVICE_INLINE void load(const ThreeBitTile<kType>& tile, int lane) {
#pragma unroll
    for (int i = 0; i < 3; i++) unpack_words(codes, 4 * i, load_streaming(&tile.codes[i][lane]));
#pragma unroll
    for (int h = 0; h < 2; h++) unpack_words(scales, 4 * h, load_streaming(&tile.scales[lane / 4 + 8 * h]));
    d = tile.d[lane / 4];
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<CoarseInput>& x, int /*lane*/) const {
    add_scaled<kType, 16>(
        total, x, d, [&](int j) { return three_bit_operands<kType>([&](int i) { return codes[i]; }, j); },
        [&](int j, int h) -> int { return static_cast<int8_t>(scales[4 * h + j / 4] >> j % 4 * 8); });
  }
};

template <WeightType kType>
struct Weights<Iq3Tile<kType>> {
  using Tile = Iq3Tile<kType>;
  static constexpr bool kRoomForTwo = true;
  uint32_t codes[12], scales[2], d, ninth_bits = 0;

  DEVICE_INLINE void load(const Tile& tile, int lane) {
#pragma unroll
    for (int i = 0; i < 3; i++) unpack_words(codes, 4 * i, load_streaming(&tile.codes[i][lane]));
#pragma unroll
    for (int h = 0; h < 2; h++) scales[h] = tile.rest[Tile::kScales + lane / 4 + 8 * h];
    d = tile.rest[Tile::kD + lane / 4];
    if constexpr (Tile::kHasNinthBit) ninth_bits = tile.rest[Tile::kNinthBits + lane];
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<CoarseInput>& x, int /*lane*/) const {
    const auto operand = [&](int entry) {
      return iq3_operand<kType>([&](int i) { return codes[i]; }, ninth_bits, entry);
    };
    add_scaled<kType, 32>(
        total, x, d, [&](int j) { return RowWords{operand(2 * j), operand(2 * j + 1)}; },
        [&](int s, int h) { return odd_scale(scales[h], s); });
  }
};

template <WeightType kType>
struct Weights<Iq2Tile<kType>> {
  using Tile = Iq2Tile<kType>;
  static constexpr bool kRoomForTwo = true;
  uint32_t codes[16], d;
  uint2 scales[2] = {}, high_bits = {};

  DEVICE_INLINE void load(const Tile& tile, int lane) {
#pragma unroll
    for (int i = 0; i < 4; i++) unpack_words(codes, 4 * i, load_streaming(&tile.codes[i][lane / 2]));
    d = tile.rest[Tile::kD + lane / 4];
    const auto two_words = [&](int first, int index) {
      return reinterpret_cast<const uint2*>(tile.rest + first)[index];
    };
    if constexpr (kType != WeightType::IQ2_XXS)
      scales[0] = two_words(Tile::kScales, lane / 4), scales[1] = two_words(Tile::kScales, lane / 4 + 8);
    if constexpr (kType == WeightType::IQ2_S) high_bits = two_words(Tile::kHighBits, lane / 2);
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<CoarseInput>& x, int lane) const {
    const auto operand = [&](int j, int shift) {
      return iq2_operand<kType>(codes[j] >> shift, {high_bits.x >> (shift + j), high_bits.y >> (shift + j)}, lane % 2);
    };
    const auto operands = [&](int j) { return RowWords{operand(j, 0), operand(j, 16)}; };
    if constexpr (kType == WeightType::IQ2_XXS) {
      const uint32_t own = gather_scales([&](int j) { return codes[j]; }), other = shuffle_xor(own, 2);
      const uint32_t first = lane % 4 < 2 ? own : other, last = lane % 4 < 2 ? other : own;
      add_scaled<kType, 32>(total, x, d, operands,
                            [&](int s, int h) { return odd_scale(s < 4 ? first : last, 4 * h + s % 4); });
    } else {
      add_scaled<kType, 16>(total, x, d, operands,
                            [&](int j, int h) { return odd_scale(j < 8 ? scales[h].x : scales[h].y, j % 8); });
    }
  }
};

}  // namespace rekindle::cuda
