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

// Calls move(offset in the file's block, offset in the tile's block, bytes) for every part of one row's block.
template <class Move>
void for_each_part(const BlockParts& parts, int tile_rows, int row, Move move) {
  for (int word = 0; word < parts.words; word++) move(parts.word_offset + 4 * word, 4 * (word * tile_rows + row), 4);
  const int scalars = 4 * parts.words * tile_rows;
  for (int i = 0; i < parts.scalars; i++) {
    if (parts.scalar_bytes == 1) {
      move(parts.scalar_offset + i, scalars + i * tile_rows + row, 1);
    } else {
      move(parts.scalar_offset + 2 * i, scalars + 2 * (i * tile_rows + row), 2);
    }
  }
}

}  // namespace

void TileLayout::pack(const std::byte* rows, int count, std::byte* tile) const {
  const BlockParts parts = parts_of(type);
  const size_t block_bytes = info(type).block_bytes, stride = row_bytes(type, columns);
  const int height = tile_rows;
  for (size_t at = 0; at < stride; at += block_bytes) {
    std::byte* out = tile + at * height;
    for (int row = 0; row < count; row++) {
      const std::byte* block = rows + row * stride + at;
      for_each_part(parts, height, row,
                    [=](int from, int to, int bytes) { std::memcpy(out + to, block + from, bytes); });
      if (has_fifth_bits(type)) change_word(out + 4 * row, spread_fifth_bits);
    }
  }
}

void TileLayout::unpack_row(const std::byte* tile, int row, std::byte* blocks) const {
  const BlockParts parts = parts_of(type);
  for (size_t at = 0; at < row_bytes(type, columns); at += info(type).block_bytes) {
    for_each_part(parts, tile_rows, row, [&](int to, int from, int bytes) {
      std::memcpy(blocks + at + to, tile + at * tile_rows + from, bytes);
    });
    if (has_fifth_bits(type)) change_word(blocks + at + parts.word_offset, restore_fifth_bits);
  }
}

}  // namespace rekindle::cpu
