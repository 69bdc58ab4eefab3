// The product of one weight tile and one input tile. A new weight type is a tile and a Weights, here.
#pragma once
#include "device/cuda/kernels/codes.h"

namespace rekindle::cuda {

// One lane's share of an input tile. Its results are for tokens 2t and 2t + 1, so it takes their scales.
template <class Input>
struct Inputs;

template <>
struct Inputs<CoarseInput> {
  uint32_t codes[16] = {}, sums = 0;
  float2 scale;

  DEVICE_INLINE Inputs(const CoarseInput& tile, int lane, bool token_exists) {
    if (token_exists) {
#pragma unroll
      for (int i = 0; i < 4; i++) unpack_words(codes, 4 * i, tile.codes[i][lane]);
      sums = tile.sums[lane];
    }
    scale = reinterpret_cast<const float2*>(tile.scale)[lane % 4];
  }
};

template <>
struct Inputs<FineInput> {
  uint32_t codes[16] = {};
  const float2* scales;  // read when needed: there are no registers to hold all 16

  DEVICE_INLINE Inputs(const FineInput& tile, int lane, bool token_exists)
      : scales(reinterpret_cast<const float2*>(tile.scales) + lane % 4) {
    if (!token_exists) return;
#pragma unroll
    for (int i = 0; i < 4; i++) unpack_words(codes, 4 * i, tile.codes[i][lane]);
  }
};

template <>
struct Inputs<HalfInput> {
  uint32_t values[16] = {};
  float2 scale;

  DEVICE_INLINE Inputs(const HalfInput& tile, int lane, bool token_exists) {
    if (token_exists) {
#pragma unroll
      for (int i = 0; i < 4; i++) unpack_words(values, 4 * i, tile.values[i][lane]);
    }
    scale = reinterpret_cast<const float2*>(tile.scale)[lane % 4];
  }
};

DEVICE_INLINE float of_token(float2 scale, int element) { return element % 2 ? scale.y : scale.x; }

// One lane's share of a weight tile. `accumulate` adds to the four results that a product leaves with the lane.
// kRoomForTwo: a kernel with 128 registers can load the next tile while it works on this one.
template <class Tile>
struct Weights;

template <WeightType kType>
struct Weights<KTile<kType>> {
  static constexpr bool kRoomForTwo = true;
  // Q4_K's high nibbles stay in place, so row g + 8 comes out 16 times too large.
  static constexpr bool kInPlace = kType == WeightType::Q4_K;
  LaneCodes<typename KTile<kType>::Codes> codes;
  uint4 header[2];

  DEVICE_INLINE void load(const KTile<kType>& tile, int lane) {
    codes.load(tile.codes, lane);
#pragma unroll
    for (int h = 0; h < 2; h++) header[h] = load_streaming(&tile.header[lane / 4 + 8 * h]);
  }

  DEVICE_INLINE RowWords operands(int j) const {
    if constexpr (kInPlace) {
      return {codes.words[j] & 0x0f0f0f0f, codes.words[j] & 0xf0f0f0f0};
    } else {
      return codes.at(j);
    }
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<CoarseInput>& x, int lane) const {
    int sum[4] = {}, low[4] = {}, high[4] = {};
#pragma unroll
    for (int s = 0; s < 8; s++) {
      const RowWords first = operands(2 * s), second = operands(2 * s + 1);
      int dot[4] = {};
      mma_u8_k32(dot, first.upper, first.lower, second.upper, second.lower, x.codes[2 * s], x.codes[2 * s + 1]);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        sum[i] += dot[i] * static_cast<int>(k_scales(header[i / 2], s >= 4) >> s % 4 * 8 & 255);
      }
    }
    const uint32_t minimums[2] = {k_minimums(header[0], lane % 2), k_minimums(header[1], lane % 2)};
    const uint32_t holds_low = lane % 4 < 2 ? ~0U : 0;
    mma_s8_k16(low, minimums[0] & holds_low, minimums[1] & holds_low, x.sums);
    mma_s8_k16(high, minimums[0] & ~holds_low, minimums[1] & ~holds_low, x.sums);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float d = from_half(header[i / 2].x & 0xffff) * (kInPlace && i >= 2 ? 1.F / 16 : 1.F);
      const float offset = from_half(header[i / 2].x >> 16) * static_cast<float>(low[i] + 64 * high[i]);
      total[i] = fmaf(fmaf(d, static_cast<float>(sum[i]), -offset), of_token(x.scale, i), total[i]);
    }
  }
};

template <>
struct Weights<Q6KTile> {
  static constexpr bool kRoomForTwo = true;
  uint32_t codes[24], scales[8], d;

  DEVICE_INLINE void load(const Q6KTile& tile, int lane) {
#pragma unroll
    for (int i = 0; i < 6; i++) unpack_words(codes, 4 * i, load_streaming(&tile.codes[i][lane]));
#pragma unroll
    for (int h = 0; h < 2; h++) unpack_words(scales, 4 * h, load_streaming(&tile.scales[lane / 4 + 8 * h]));
    d = tile.d[lane / 4];
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<CoarseInput>& x, int /*lane*/) const {
    int sum[4] = {};
#pragma unroll
    for (int j = 0; j < 16; j++) {
      const RowWords w = q6k_operands(codes[j / 2 * 3], codes[j / 2 * 3 + 1], codes[j / 2 * 3 + 2], j % 2);
      int dot[4] = {};
      mma_s8_k16(dot, w.upper, w.lower, x.codes[j]);
#pragma unroll
      for (int i = 0; i < 4; i++) sum[i] += dot[i] * static_cast<int8_t>(scales[i / 2 * 4 + j / 4] >> j % 4 * 8);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float scaled = from_half(d >> i / 2 * 16 & 0xffff) * 0.25F * static_cast<float>(sum[i]);
      total[i] = fmaf(scaled, of_token(x.scale, i), total[i]);
    }
  }
};

template <>
struct Weights<IQ4XSTile> {
  static constexpr bool kRoomForTwo = true;
  LaneCodes<Codes4> codes;
  uint2 header[2];

  DEVICE_INLINE void load(const IQ4XSTile& tile, int lane) {
    codes.load(tile.codes, lane);
#pragma unroll
    for (int h = 0; h < 2; h++) header[h] = tile.header[lane / 4 + 8 * h];
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<CoarseInput>& x, int /*lane*/) const {
    int sum[4] = {};
#pragma unroll
    for (int s = 0; s < 8; s++) {
      const RowWords first = look_up<WeightType::IQ4_XS>(codes.words[2 * s]);
      const RowWords second = look_up<WeightType::IQ4_XS>(codes.words[2 * s + 1]);
      int dot[4] = {};
      mma_s8_k32(dot, first.upper, first.lower, second.upper, second.lower, x.codes[2 * s], x.codes[2 * s + 1]);
#pragma unroll
      for (int i = 0; i < 4; i++) sum[i] += dot[i] * iq4xs_scale(header[i / 2], s);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float scaled = from_half(header[i / 2].x & 0xffff) * static_cast<float>(sum[i]);
      total[i] = fmaf(scaled, of_token(x.scale, i), total[i]);
    }
  }
};

template <WeightType kType>
struct Weights<FineTile<kType>> {
  using Tile = FineTile<kType>;
  static constexpr bool kRoomForTwo = kType != WeightType::Q8_0 && !Tile::kHasTwoScales;
  LaneCodes<typename Tile::Codes> codes;
  typename Tile::Scales d[2], m[2];

  DEVICE_INLINE void load(const Tile& tile, int lane) {
    codes.load(tile.codes, lane);
#pragma unroll
    for (int h = 0; h < 2; h++) {
      d[h] = tile.scales[0][lane / 4 + 8 * h];
      if constexpr (Tile::kHasTwoScales) m[h] = tile.scales[1][lane / 4 + 8 * h];
    }
  }

  DEVICE_INLINE RowWords operands(int j) const {
    if constexpr (Tile::kHasTable) {
      return look_up<kType>(codes.words[j]);
    } else if constexpr (Tile::kOffset > 0) {
      // Adding 128 first keeps a byte from borrowing from the next.
      constexpr uint32_t kAdded = (128 - Tile::kOffset) * 0x01010101U;
      const RowWords w = codes.at(j);
      return {(w.upper + kAdded) ^ 0x80808080, (w.lower + kAdded) ^ 0x80808080};
    } else {
      return codes.at(j);
    }
  }

  // Summed onto the bits of 1.5 * 2^23, an integer below 2^22 becomes a float by one subtraction. Converting it
  // would run at a quarter of that rate on compute 8.0.
  static constexpr int kBase = 0x4b400000;
  static DEVICE_INLINE void dot_products(float (&dots)[4], RowWords weights, uint32_t b0) {
    int bits[4] = {kBase, kBase, kBase, kBase};
    mma_s8_k16(bits, weights.upper, weights.lower, b0);
#pragma unroll
    for (int i = 0; i < 4; i++) dots[i] = __uint_as_float(bits[i]) - __uint_as_float(kBase);
  }
  static DEVICE_INLINE void dot_products(float (&dots)[4], RowWords first, RowWords second, uint32_t b0, uint32_t b1) {
    int bits[4] = {kBase, kBase, kBase, kBase};
    mma_s8_k32(bits, first.upper, first.lower, second.upper, second.lower, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++) dots[i] = __uint_as_float(bits[i]) - __uint_as_float(kBase);
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<FineInput>& x, int /*lane*/) const {
#pragma unroll
    for (int s = 0; s < 8; s++) {
      constexpr RowWords kOnes{0x01010101, 0x01010101};
      const float2 scale = x.scales[4 * s];
      float dots[4], sums[4];  // with FP4, those of the first 16 values and of the second
      if constexpr (kType == WeightType::FP4) {
        dot_products(dots, operands(2 * s), x.codes[2 * s]),
            dot_products(sums, operands(2 * s + 1), x.codes[2 * s + 1]);
      } else {
        dot_products(dots, operands(2 * s), operands(2 * s + 1), x.codes[2 * s], x.codes[2 * s + 1]);
      }
      if constexpr (Tile::kHasMinimum) dot_products(sums, kOnes, kOnes, x.codes[2 * s], x.codes[2 * s + 1]);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        float scaled = fine_scale(d[i / 2], s) * dots[i];
        if constexpr (Tile::kHasTwoScales) scaled = fmaf(fine_scale(m[i / 2], s), sums[i], scaled);
        total[i] = fmaf(scaled, of_token(scale, i), total[i]);
      }
    }
  }
};

// All three float types multiply as f16, which holds every BF16 weight from 2^-17 to 2^15 exactly.
template <WeightType kType>
struct Weights<FloatTile<kType>> {
  static constexpr bool kRoomForTwo = false;
  uint32_t words[32];  // row g, then row g + 8

  DEVICE_INLINE void load(const FloatTile<kType>& tile, int lane) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if constexpr (kType == WeightType::F32) {
#pragma unroll
        for (int part = 0; part < 2; part++) {
          const uint4 v = load_streaming(&tile.values[i / 4][i % 4][part][lane]);
          words[4 * i + 2 * part] = pack_halves(__uint_as_float(v.x), __uint_as_float(v.y));
          words[4 * i + 2 * part + 1] = pack_halves(__uint_as_float(v.z), __uint_as_float(v.w));
        }
      } else {
        unpack_words(words, 4 * i, load_streaming(&tile.values[i / 4][i % 4][0][lane]));
      }
    }
  }

  DEVICE_INLINE uint32_t operand(int at) const {
    if constexpr (kType == WeightType::BF16) {
      return pack_halves(__uint_as_float(words[at] << 16), __uint_as_float(words[at] & 0xffff0000));
    } else {
      return words[at];
    }
  }

  DEVICE_INLINE void accumulate(float (&total)[4], const Inputs<HalfInput>& x, int /*lane*/) const {
    float dot[4] = {};
#pragma unroll
    for (int j = 0; j < 16; j += 2) {
      mma_f16_k16(dot, operand(j), operand(16 + j), operand(j + 1), operand(17 + j), x.values[j], x.values[j + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) total[i] = fmaf(dot[i], of_token(x.scale, i), total[i]);
  }
};

}  // namespace rekindle::cuda
