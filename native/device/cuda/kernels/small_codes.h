// From the codes of the tiles of under 4 bits to signed bytes. Products and look-ups share these, so each takes a
// function that gives the lane's word i, from registers or from memory.
#pragma once
#include "device/cuda/kernels/codes.h"

namespace rekindle::cuda {
namespace {  // NOLINT: each kernel file needs its own copy of the grids

// Four elements to a word.
template <WeightType kType>
struct Grid {
  using Block = BlockOf<kType>;
  uint32_t words[Block::kRows->size() * Block::kGroup / 4]{};

  constexpr Grid() {
    constexpr int kBits = 16 / Block::kGroup;
    constexpr CodeTable kTable = table_of(kType);
    for (size_t at = 0; at < Block::kRows->size() * Block::kGroup; at++) {
      const int code = (*Block::kRows)[at / Block::kGroup] >> (at % Block::kGroup * kBits) & ((1 << kBits) - 1);
      words[at / 4] |= static_cast<uint32_t>(kTable.values[code]) << at % 4 * 8;
    }
  }
};

// They take up to 8 KiB each, and stay in the first-level cache, which weights do not pass through.
template <WeightType kType>
__device__ Grid<kType> grid_of{};

// Negates the bytes whose bit is set in the low nibble of `signs`. None is 0, so nothing carries into the next.
DEVICE_INLINE uint32_t with_signs(uint32_t elements, uint32_t signs) {
  const uint32_t ones = (signs & 15) * 0x00204081 & 0x01010101;
  return (elements ^ ones * 255) + ones;
}

DEVICE_INLINE RowWords q2k_codes(uint32_t word, int j) {
  return {word >> j % 2 * 4 & 0x03030303, word >> (j % 2 * 4 + 2) & 0x03030303};
}

constexpr uint32_t word_of_table(const CodeTable& table, int first) {
  uint32_t word = 0;
  for (int i = 0; i < 4; i++) word |= static_cast<uint32_t>(static_cast<uint8_t>(table.values[first + i])) << 8 * i;
  return word;
}

template <WeightType kType, class WordAt>
DEVICE_INLINE RowWords three_bit_operands(WordAt word, int j) {
  constexpr uint32_t kLow = word_of_table(table_of(kType), 0), kHigh = word_of_table(table_of(kType), 4);
  const int first = j / 4 * 3;
  const uint32_t selectors = j % 4 < 3 ? word(first + j % 4) & 0x77777777
                                       : (word(first) >> 3 & 0x11111111) | (word(first + 1) >> 2 & 0x22222222) |
                                             (word(first + 2) >> 1 & 0x44444444);
  return {__byte_perm(kLow, kHigh, selectors), __byte_perm(kLow, kHigh, selectors >> 16)};
}

template <WeightType kType, class WordAt>
DEVICE_INLINE uint32_t iq3_operand(WordAt word, uint32_t ninth_bits, int entry) {
  const uint32_t index = (word(entry / 4) >> entry % 4 * 8 & 255) | (ninth_bits >> entry & 1) << 8;
  return with_signs(load_cached(&grid_of<kType>.words[index]), word(8 + entry / 8) >> entry % 8 * 4);
}

// `entry` is in the low 16 bits, and each of `high_bits` in bit 0. The second lane of a pair takes the last 4 values.
template <WeightType kType>
DEVICE_INLINE uint32_t iq2_operand(uint32_t entry, uint2 high_bits, int second) {
  uint32_t index = entry & (kType == WeightType::IQ2_XXS ? 255 : 511), signs = entry >> 9 & 127;
  if constexpr (kType == WeightType::IQ2_S) {
    index |= (high_bits.x & 1) << 9, signs |= high_bits.y << 7;
  } else {
    signs |= __popc(signs) << 7;
  }
  return with_signs(load_cached(&grid_of<kType>.words[2 * index + second]), signs >> 4 * second);
}

// Of IQ2_XXS: a pair's four scales of row g, then those of row g + 8.
template <class WordAt>
DEVICE_INLINE uint32_t gather_scales(WordAt word) {
  uint32_t scales = 0;
#pragma unroll
  for (int j = 0; j < 16; j++) scales |= (word(j) >> 8 & 0x00010001) << j;
  return scales;
}

DEVICE_INLINE int odd_scale(uint32_t nibbles, int index) { return static_cast<int>(nibbles >> 4 * index & 15) * 2 + 1; }

}  // namespace
}  // namespace rekindle::cuda
