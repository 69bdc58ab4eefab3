// Reads single rows out of weight tiles, so that a tied embedding and head are one matrix.
#include "device/cuda/kernels/rows.h"
#include "device/cuda/kernels/small_codes.h"

namespace rekindle::cuda {
namespace {

// Word j of the lane that holds value i of a row.
DEVICE_INLINE uint32_t word_at(const uint4 (*words)[32], int j, int row, int i) {
  return reinterpret_cast<const uint32_t*>(&words[j / 4][row % 8 * 4 + i / 4 % 4])[j % 4];
}

DEVICE_INLINE int pick(RowWords words, int row, int i) {
  return static_cast<int8_t>((row < 8 ? words.upper : words.lower) >> i % 4 * 8);
}

DEVICE_INLINE int code_at(const Codes4& codes, int row, int i) {
  return static_cast<int>(word_at(codes.words, i / 16, row, i) >> (i % 4 * 8 + row / 8 * 4) & 15);
}
DEVICE_INLINE int code_at(const Codes5& codes, int row, int i) {
  const uint32_t fifth = word_at(&codes.fifth, i / 64, row, i) >> (i % 4 * 8 + row / 8 * 4 + i / 16 % 4) & 1;
  return code_at(codes.low, row, i) | static_cast<int>(fifth << 4);
}
DEVICE_INLINE int code_at(const Codes8& codes, int row, int i) {
  return static_cast<int8_t>(word_at(codes.words, row / 8 * 16 + i / 16, row, i) >> i % 4 * 8);
}

template <WeightType kType>
DEVICE_INLINE float table_value_at(const Codes4& codes, int row, int i) {
  return static_cast<float>(pick(look_up<kType>(word_at(codes.words, i / 16, row, i)), row, i));
}

template <WeightType kType>
DEVICE_INLINE float value_at(const KTile<kType>& tile, int row, int i) {
  const uint4 header = tile.header[row];
  const int s = i / 32;
  const float d = from_half(header.x & 0xffff) * static_cast<float>(k_scales(header, s >= 4) >> s % 4 * 8 & 255);
  const float m = from_half(header.x >> 16) * static_cast<float>(k_minimums(header, s >= 4) >> s % 4 * 8 & 255);
  return d * static_cast<float>(code_at(tile.codes, row, i)) - m;
}

DEVICE_INLINE float value_at(const Q6KTile& tile, int row, int i) {
  const auto word = [&](int part) { return word_at(tile.codes, i / 32 * 3 + part, row, i); };
  const int code = pick(q6k_operands(word(0), word(1), word(2), i / 16 % 2), row, i) / 4;
  const int8_t scale = reinterpret_cast<const int8_t*>(&tile.scales[row])[i / 16];
  return from_half(tile.d[row % 8] >> row / 8 * 16 & 0xffff) * static_cast<float>(scale) * static_cast<float>(code);
}

DEVICE_INLINE float value_at(const IQ4XSTile& tile, int row, int i) {
  const float d = from_half(tile.header[row].x & 0xffff) * static_cast<float>(iq4xs_scale(tile.header[row], i / 32));
  return d * table_value_at<WeightType::IQ4_XS>(tile.codes, row, i);
}

DEVICE_INLINE float value_at(const Q2KTile& tile, int row, int i) {
  const int code = pick(q2k_codes(word_at(tile.codes, i / 32, row, i), i / 16), row, i);
  const int scales = reinterpret_cast<const uint8_t*>(&tile.scales[row])[i / 16];
  return from_half(tile.d[row] & 0xffff) * static_cast<float>((scales & 15) * code) -
         from_half(tile.d[row] >> 16) * static_cast<float>(scales >> 4);
}

// `d` has that of rows g and g + 8, and `operand` holds value i among four.
template <WeightType kType>
DEVICE_INLINE float scaled_value(uint32_t d, int scale, uint32_t operand, int row, int i) {
  constexpr float kUnit = table_of(kType).unit;
  return kUnit * from_half(d >> row / 8 * 16 & 0xffff) *
         static_cast<float>(scale * static_cast<int8_t>(operand >> i % 4 * 8));
}

template <WeightType kType>
DEVICE_INLINE float value_at(const ThreeBitTile<kType>& tile, int row, int i) {
  const RowWords w = three_bit_operands<kType>([&](int j) { return word_at(tile.codes, j, row, i); }, i / 16);
  const int8_t scale = reinterpret_cast<const int8_t*>(&tile.scales[row])[i / 16];
  return scaled_value<kType>(tile.d[row % 8], scale, row < 8 ? w.upper : w.lower, row, i);
}

template <WeightType kType>
DEVICE_INLINE float value_at(const Iq3Tile<kType>& tile, int row, int i) {
  using Tile = Iq3Tile<kType>;
  uint32_t ninth_bits = 0;
  if constexpr (Tile::kHasNinthBit) ninth_bits = tile.rest[Tile::kNinthBits + row % 8 * 4 + i / 4 % 4];
  const uint32_t operand =
      iq3_operand<kType>([&](int j) { return word_at(tile.codes, j, row, i); }, ninth_bits, i / 16 * 2 + row / 8);
  return scaled_value<kType>(tile.rest[Tile::kD + row % 8], odd_scale(tile.rest[Tile::kScales + row], i / 32), operand,
                             row, i);
}

template <WeightType kType>
DEVICE_INLINE float value_at(const Iq2Tile<kType>& tile, int row, int i) {
  using Tile = Iq2Tile<kType>;
  const int pair = row % 8 * 2 + i / 8 % 2, shift = row / 8 * 16, j = i / 16;
  const auto word = [&](int of_pair, int at) {
    return reinterpret_cast<const uint32_t*>(&tile.codes[at / 4][of_pair])[at % 4];
  };
  uint2 high_bits = {};
  if constexpr (kType == WeightType::IQ2_S)
    high_bits = {tile.rest[Tile::kHighBits + 2 * pair] >> (shift + j),
                 tile.rest[Tile::kHighBits + 2 * pair + 1] >> (shift + j)};
  int scale;
  if constexpr (kType == WeightType::IQ2_XXS) {
    scale = odd_scale(gather_scales([&](int at) { return word(row % 8 * 2 + i / 128, at); }) >> shift, i / 32 % 4);
  } else {
    scale = odd_scale(tile.rest[Tile::kScales + 2 * row + j / 8], j % 8);
  }
  return scaled_value<kType>(tile.rest[Tile::kD + row % 8], scale,
                             iq2_operand<kType>(word(pair, j) >> shift, high_bits, i / 4 % 2), row, i);
}

template <WeightType kType>
DEVICE_INLINE float value_at(const FineTile<kType>& tile, int row, int i) {
  using Tile = FineTile<kType>;
  const float d = fine_scale(tile.scales[kType == WeightType::FP4 ? i / 16 % 2 : 0][row], i / 32);
  if constexpr (Tile::kHasTable) {
    return d * table_value_at<kType>(tile.codes, row, i);
  } else if constexpr (Tile::kHasMinimum) {
    return d * static_cast<float>(code_at(tile.codes, row, i)) + fine_scale(tile.scales[1][row], i / 32);
  } else {
    return d * static_cast<float>(code_at(tile.codes, row, i) - Tile::kOffset);
  }
}

template <WeightType kType>
DEVICE_INLINE float value_at(const FloatTile<kType>& tile, int row, int i) {
  const auto& vectors = tile.values[row / 8][i / 32];
  const int lane = row % 8 * 4 + i / 8 % 4;
  if constexpr (kType == WeightType::F32) {
    return reinterpret_cast<const float*>(&vectors[i / 4 % 2][lane])[i % 4];
  } else {
    const uint16_t bits = reinterpret_cast<const uint16_t*>(&vectors[0][lane])[i % 8];
    return kType == WeightType::F16 ? from_half(bits) : __uint_as_float(static_cast<uint32_t>(bits) << 16);
  }
}

// A thread for each value.
__global__ void __launch_bounds__(kBlock) embed_kernel(EmbedArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kBlock + threadIdx.x;
  if (at >= a.width) return;
  const Token token = a.rows[blockIdx.y].token;
  visit_tile(a.type, [&]<class Tile>(Tag<Tile>) {
    constexpr int kValues = Tile::Input::kValues;
    const size_t first = static_cast<size_t>(token / kTileRows) * gridDim.x * (kBlock / kValues);
    const Tile& tile = static_cast<const Tile*>(a.tiles)[first + at / kValues];
    a.output[static_cast<size_t>(blockIdx.y) * a.width + at] =
        value_at(tile, token % kTileRows, at % kValues) * a.scale;
  });
}

}  // namespace

void launch_embed(const Stream& stream, const EmbedArgs& args, int rows) {
  stream.launch(embed_kernel, dim3(ceil_div(args.width, kBlock), rows), kBlock, args);
}

}  // namespace rekindle::cuda
