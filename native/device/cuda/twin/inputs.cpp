#include "device/cuda/twin/inputs.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "device/cuda/kernels/shared_arithmetic.h"

namespace rekindle::cuda {
namespace {

// Every 64-bit CPU has vectors of this size.
using Ints = int32_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

void add_up(InputBlock& block) {
  for (int i = 0; i < kQuarters; i++) {
    Ints sums{};
    for (const auto& words : block.codes[i]) {
      const auto bytes = std::bit_cast<Words>(words);
      sums -=
          ((Ints)(bytes << 24) >> 24) + ((Ints)(bytes << 16) >> 24) + ((Ints)(bytes << 8) >> 24) + ((Ints)bytes >> 24);
    }
    std::memcpy(block.short_sums + 4 * i, &sums, sizeof sums);
    block.long_sums[2 * i] = sums[0] + sums[1], block.long_sums[2 * i + 1] = sums[2] + sums[3];
  }
  for (int s = 0; s < 8; s++)
    block.paired_sums[s / 4 * 2 + s % 2][s / 2 % 2] = static_cast<int16_t>(block.long_sums[s]);
}

void copy_codes(const uint4 (&codes)[kQuarters][32], int token, InputBlock& block) {
  for (int i = 0; i < kQuarters; i++) std::memcpy(block.codes[i], &codes[i][4 * token], sizeof block.codes[i]);
  add_up(block);
}

// Magnitudes are compared as integers, so that a NaN is not lost.
float peak_of(const float* values, int count) {
  int32_t peak = 0;
  for (int i = 0; i < count; i++) peak = std::max(peak, std::bit_cast<int32_t>(values[i]) & 0x7fffffff);
  return std::bit_cast<float>(peak);
}

}  // namespace

void copy_input(const CoarseInput& tile, int token, InputBlock& block) {
  copy_codes(tile.codes, token, block);
  std::ranges::fill(block.scales, tile.scale[token]);
}

void copy_input(const FineInput& tile, int token, InputBlock& block) {
  copy_codes(tile.codes, token, block);
  for (int s = 0; s < 8; s++) block.scales[s] = tile.scales[s][token];
}

void round_input(const float (&values)[kBlock], InputForm form, InputBlock& block) {
  const int span = form == InputForm::kCoarse ? kBlock : 32;
  int8_t codes[kBlock] = {};
  for (int first = 0; first < kBlock; first += span) {
    const float peak = peak_of(values + first, span), inverse = inverse_of_peak(peak);
    std::fill_n(block.scales + first / 32, span / 32, peak / 127);
    if (inverse == 0) continue;
    for (int i = first; i < first + span; i++)
      codes[i] = static_cast<int8_t>(std::bit_cast<int32_t>(values[i] * inverse + kRounder));
  }
  for (int word = 0; word < kBlock / 4; word++)
    std::memcpy(block.codes[word / 16][word % 4][word / 4 % 4], codes + 4 * word, 4);
  add_up(block);
}

}  // namespace rekindle::cuda
