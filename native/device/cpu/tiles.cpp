#include "device/cpu/tiles.h"

#include <cstdint>
#include <cstring>

namespace rekindle::cpu {
namespace {

bool has_fifth_bits(WeightType type) { return type == WeightType::Q5_0 || type == WeightType::Q5_1; }

// A file has the fifth bit of weight 4g + b at bit 4g + b. A tile has it at bit g of byte b, beside its other bits.
uint32_t spread_fifth_bits(uint32_t bits) {
  uint32_t spread = 0;
  for (int byte = 0; byte < 4; byte++) {
    uint32_t gathered = bits >> byte & 0x11111111;
    gathered = (gathered | gathered >> 3) & 0x03030303;
    gathered = (gathered | gathered >> 6) & 0x000f000f;
    spread |= ((gathered | gathered >> 12) & 0xff) << 8 * byte;
  }
  return spread;
}

uint32_t restore_fifth_bits(uint32_t spread) {
  uint32_t bits = 0;
  for (int i = 0; i < 32; i++) bits |= (spread >> (i % 4 * 8 + i / 4) & 1) << i;
  return bits;
}

void change_word(std::byte* at, uint32_t (*change)(uint32_t)) {
  uint32_t word = 0;
  std::memcpy(&word, at, 4);
  word = change(word);
  std::memcpy(at, &word, 4);
}

// Rows in the file's layout, on their way into a tile of `height` rows.
struct Rows {
  const std::byte* first;
  size_t stride;
  int count;
  int height;

  [[nodiscard]] Rows from(size_t offset) const { return {first + offset, stride, count, height}; }
};

// Puts elements `begin` to `end` of all rows side by side.
template <size_t kBytes>
void interleave(Rows rows, int begin, int end, std::byte* out) {
  for (int i = begin; i < end; i++) {
    for (int row = 0; row < rows.count; row++)
      std::memcpy(out + kBytes * (i * rows.height + row), rows.first + row * rows.stride + kBytes * i, kBytes);
  }
}

using FourWords = uint32_t __attribute__((vector_size(16)));

// Zipping the first two rows of a square with the last two, done twice, transposes it.
void zip_rows(FourWords (&square)[4]) {
  const auto low = [](FourWords a, FourWords b) { return FourWords{a[0], b[0], a[1], b[1]}; };
  const auto high = [](FourWords a, FourWords b) { return FourWords{a[2], b[2], a[3], b[3]}; };
  const FourWords a = square[0], b = square[1], c = square[2], d = square[3];
  square[0] = low(a, c), square[1] = high(a, c), square[2] = low(b, d), square[3] = high(b, d);
}

void interleave_words(Rows rows, int words, std::byte* out) {
  int word = 0;
  for (; word + 4 <= words && rows.count % 4 == 0; word += 4) {
    for (int row = 0; row < rows.count; row += 4) {
      FourWords square[4];
      for (int i = 0; i < 4; i++) std::memcpy(&square[i], rows.first + (row + i) * rows.stride + 4 * word, 16);
      zip_rows(square), zip_rows(square);
      for (int i = 0; i < 4; i++) std::memcpy(out + 4 * ((word + i) * rows.height + row), &square[i], 16);
    }
  }
  interleave<4>(rows, word, words, out);
}

}  // namespace

void TileLayout::pack(const std::byte* rows, int count, std::byte* tile) const {
  const BlockParts parts = parts_of(type);
  const size_t block_bytes = info(type).block_bytes, stride = row_bytes(type, columns);
  const Rows all{rows, stride, count, tile_rows};
  if (is_float(type))
    return block_bytes == 4 ? interleave_words(all, columns, tile) : interleave<2>(all, 0, columns, tile);
  for (size_t at = 0; at < stride; at += block_bytes) {
    std::byte* words = tile + at * tile_rows;
    std::byte* scalars = words + 4 * parts.words * tile_rows;
    interleave_words(all.from(at + parts.word_offset), parts.words, words);
    (parts.scalar_bytes == 1 ? interleave<1> : interleave<2>)(all.from(at + parts.scalar_offset), 0, parts.scalars,
                                                              scalars);
    if (!has_fifth_bits(type)) continue;
    for (int row = 0; row < count; row++) change_word(words + 4 * row, spread_fifth_bits);
  }
}

void TileLayout::unpack_row(const std::byte* tile, int row, std::byte* blocks) const {
  const BlockParts parts = parts_of(type);
  for (size_t at = 0; at < row_bytes(type, columns); at += info(type).block_bytes) {
    const std::byte* words = tile + at * tile_rows;
    const std::byte* scalars = words + 4 * parts.words * tile_rows;
    const int size = parts.scalar_bytes;
    for (int i = 0; i < parts.words; i++)
      std::memcpy(blocks + at + parts.word_offset + 4 * i, words + 4 * (i * tile_rows + row), 4);
    for (int i = 0; i < parts.scalars; i++)
      std::memcpy(blocks + at + parts.scalar_offset + size * i, scalars + size * (i * tile_rows + row), size);
    if (has_fifth_bits(type)) change_word(blocks + at + parts.word_offset, restore_fifth_bits);
  }
}

}  // namespace rekindle::cpu
