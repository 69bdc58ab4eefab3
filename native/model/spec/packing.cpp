#include "model/spec/packing.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "device/weights/convert.h"

namespace rekindle {
namespace {

using enum Packing::Layout;
using enum Packing::Element;

// Where AWQ has each of a word's eight rows.
constexpr std::array kAwqOrder{0, 4, 1, 5, 2, 6, 3, 7};

// One row's codes, and what they stand for.
class Row {
 public:
  Row(const Packing& packing, const PackedParts& parts, int row, const std::byte* stored)
      : p_(packing), parts_(parts), row_(row), per_word_(32 / packing.bits()), codes_(packing.columns) {
    const auto* bytes = p_.layout == kRows ? reinterpret_cast<const uint8_t*>(stored)
                                           : reinterpret_cast<const uint8_t*>(parts.codes.data());
    const size_t columns = p_.columns;
    const auto fill = [&](auto place_of) {
      for (size_t i = 0; i < codes_.size(); i++)
        codes_[i] = p_.bits() == 8 ? bytes[place_of(i)] : nibble(bytes + place_of(i) / 2, place_of(i) % 2);
    };
    if (p_.layout == kRows) fill([](size_t i) { return i; });
    if (p_.layout == kAwq) fill([&](size_t i) { return (row / 8 * columns + i) * 8 + kAwqOrder[row % 8]; });
    if (p_.layout == kGptq) fill([&](size_t i) { return row * columns + i; });
    if (p_.element == kInt8) {
      for (uint8_t& code : codes_) code ^= 128;
    }
  }

  // Codes and scales go into the blocks as they are.
  template <class Block>
  void write_blocks(std::byte* out) const {
    for (int first = 0; first < p_.columns; first += 32, out += sizeof(Block)) {
      Block block{};
      fill_block(first, block);
      std::memcpy(out, &block, sizeof block);
    }
  }

  [[nodiscard]] std::vector<float> values() const {
    std::vector<float> values(p_.columns);
    const int run = parts_.groups.empty() ? p_.block_columns : 1;
    for (int first = 0; first < p_.columns; first += run) {
      const float own_scale = scale(first);
      const int own_zero = zero(first), end = std::min(p_.columns, first + run);
      for (int i = first; i < end; i++) {
        const float code = p_.element == kE4m3   ? e4m3_to_float(codes_[i])
                           : p_.element == kE2m1 ? static_cast<float>(kMxfp4Values[codes_[i]]) / 2
                                                 : static_cast<float>(codes_[i] - own_zero);
        values[i] = own_scale * code;
      }
    }
    return values;
  }

 private:
  [[nodiscard]] size_t group_of(int column) const {
    const size_t group = parts_.groups.empty() ? column / p_.block_columns : parts_.groups[column];
    if (group >= p_.group_count())
      throw std::runtime_error("a matrix's list of groups names one that it does not have");
    return group;
  }

  [[nodiscard]] float scale(int column) const {
    if (parts_.scales.empty()) return 1;
    const size_t group = group_of(column);
    return parts_.factor *
           parts_.scales[p_.layout == kRows ? row_ / p_.block_rows * p_.group_count() + group : group * p_.rows + row_];
  }

  [[nodiscard]] int zero(int column) const {
    if (parts_.zeros.empty()) return 1 << (p_.bits() - 1);
    const size_t group = group_of(column), word = row_ / per_word_;
    const size_t at = p_.layout == kRows ? word * p_.group_count() + group : group * (p_.rows / per_word_) + word;
    const int field = p_.layout == kAwq ? kAwqOrder[row_ % 8] : row_ % per_word_;
    return static_cast<int>(((parts_.zeros[at] >> field * p_.bits()) + p_.zero_shift) & ((1U << p_.bits()) - 1));
  }

  [[nodiscard]] uint16_t symmetric_scale(int first) const {
    if (zero(first) != 1 << (p_.bits() - 1))
      throw std::runtime_error("a matrix is said to be symmetric, but its zero points are not");
    return float_to_half(scale(first));
  }

  void fill_block(int first, BlockQ8_0& block) const {
    block.d = symmetric_scale(first);
    for (int i = 0; i < 32; i++) block.qs[i] = static_cast<int8_t>(codes_[first + i] - 128);
  }
  void fill_block(int first, BlockQ4_0& block) const {
    block.d = symmetric_scale(first);
    split_into_nibbles(&codes_[first], block.qs);
  }
  void fill_block(int first, BlockQ4_1& block) const {
    block.d = float_to_half(scale(first)), block.m = float_to_half(-scale(first) * static_cast<float>(zero(first)));
    split_into_nibbles(&codes_[first], block.qs);
  }
  void fill_block(int first, BlockQ5_0& block) const {
    std::array<uint8_t, 32> codes;
    const int added = 16 - zero(first);
    for (int i = 0; i < 32; i++) codes[i] = codes_[first + i] + added, block.qh[i / 8] |= codes[i] >> 4 << i % 8;
    block.d = float_to_half(scale(first));
    split_into_nibbles(codes.data(), block.qs);
  }
  // The table's values are doubled.
  void fill_block(int first, BlockFP4& block) const {
    for (int half = 0; half < 2; half++) block.d[half] = float_to_half(scale(first + 16 * half) / 2);
    split_into_nibbles(&codes_[first], block.qs);
  }

  const Packing& p_;
  const PackedParts& parts_;
  const int row_, per_word_;
  std::vector<uint8_t> codes_;
};

bool is_integer(Packing::Element element) { return element == kUint4 || element == kUint8 || element == kInt8; }

// Whether a block of 32 can hold the codes as they are.
bool keeps_codes(const Packing& packing, WeightType type) {
  using enum WeightType;
  if (packing.groups) return false;
  if (type == FP4) return packing.element == kE2m1 && packing.block_columns % 16 == 0;
  if (!is_integer(packing.element) || packing.block_columns % 32 != 0) return false;
  return packing.bits() == 4 ? (type == Q4_0 && packing.symmetric) || type == Q4_1 || type == Q5_0
                             : type == Q8_0 && packing.symmetric;
}

}  // namespace

size_t Packing::code_bytes() const {
  return element == kNvfp4Blocks ? row_bytes(WeightType::NVFP4, columns) : static_cast<size_t>(columns) * bits() / 8;
}

void Packing::validate(const std::string& name, WeightType type) const {
  const bool through_floats = type == WeightType::BF16 || type == WeightType::Q8_0 || type == WeightType::Q4_0;
  const bool has_type = element == kNvfp4Blocks
                            ? type == WeightType::FP4 && columns % 64 == 0 && block_columns == columns
                            : through_floats || keeps_codes(*this, type);
  const bool is_transposable =
      is_integer(element) && block_rows == 1 && rows % 8 == 0 && (layout != kAwq || bits() == 4);
  if (rows <= 0 || columns <= 0 || columns % 8 != 0 || block_rows <= 0 || block_columns <= 0 || !has_type ||
      (layout != kRows && !is_transposable) || (zeros && block_rows != 1)) {
    throw std::invalid_argument("tensor " + name + " is packed in a way that cannot be read");
  }
}

std::vector<uint32_t> words_by_row(const Packing& packing, const std::vector<uint32_t>& stored) {
  constexpr size_t kWordsOfLine = 16;
  const size_t width = packing.layout == kAwq ? packing.rows / 8 : packing.rows, height = stored.size() / width;
  std::vector<uint32_t> words(stored.size());
  for (size_t first = 0; first < height; first += kWordsOfLine) {
    for (size_t x = 0; x < width; x++) {
      for (size_t y = first; y < std::min(height, first + kWordsOfLine); y++)
        words[x * height + y] = stored[y * width + x];
    }
  }
  return words;
}

void unpack_row(const Packing& packing, const PackedParts& parts, int row, const std::byte* codes, WeightType type,
                std::byte* out) {
  if (packing.element == kNvfp4Blocks) {
    const float factor = parts.scales.empty() ? 1 : parts.scales[row / packing.block_rows];
    for (int first = 0; first < packing.columns;
         first += 64, codes += sizeof(BlockNVFP4), out += 2 * sizeof(BlockFP4)) {
      std::array<BlockFP4, 2> blocks{};
      convert_nvfp4(*reinterpret_cast<const BlockNVFP4*>(codes), factor, blocks.data());
      std::memcpy(out, blocks.data(), sizeof blocks);
    }
    return;
  }
  const Row read(packing, parts, row, codes);
  if (!keeps_codes(packing, type)) return quantize(type, read.values(), out);
  if (type == WeightType::Q8_0) read.write_blocks<BlockQ8_0>(out);
  if (type == WeightType::Q4_0) read.write_blocks<BlockQ4_0>(out);
  if (type == WeightType::Q4_1) read.write_blocks<BlockQ4_1>(out);
  if (type == WeightType::Q5_0) read.write_blocks<BlockQ5_0>(out);
  if (type == WeightType::FP4) read.write_blocks<BlockFP4>(out);
}

}  // namespace rekindle
