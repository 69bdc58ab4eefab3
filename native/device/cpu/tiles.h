// Weights with their rows interleaved, in as many bytes as the file takes.
//
// A tile is a few rows. Each block of it has the rows' first 4-byte words side by side, then their second words, and
// so on, and last their scales. One vector lane then belongs to one row, and no sum crosses lanes.
#pragma once
#include <cstddef>

#include "device/weights/weight_type.h"

namespace rekindle::cpu {

// How a file's block divides into words and scalars.
struct BlockParts {
  int word_offset;
  int words;
  int scalar_offset;
  int scalars;
  int scalar_bytes;
};

constexpr BlockParts parts_of(WeightType type) {
  using enum WeightType;
  const int bytes = info(type).block_bytes;
  if (type == F32) return {0, 1, 0, 0, 2};
  if (type == MXFP4) return {1, 4, 0, 1, 1};
  if (type == Q6_K) return {0, 52, 208, 1, 2};
  if (type == Q2_K) return {0, 20, 80, 2, 2};
  if (type == Q3_K || type == IQ2_TABLE || type == IQ1_TABLE) return {0, 27, 108, 1, 2};
  const int scalars = bytes % 4 == 0 ? 2 : 1;
  return {2 * scalars, (bytes - 2 * scalars) / 4, 0, scalars, 2};
}

// Float rows are padded with zeros to whole runs of 32.
constexpr int padded_columns(int columns) { return (columns + 31) / 32 * 32; }

struct TileLayout {
  WeightType type;
  int columns;
  int tile_rows;

  [[nodiscard]] size_t tile_bytes() const { return row_bytes(type, padded_columns(columns)) * tile_rows; }
  // Between `count` rows in the file's layout and the first rows of a zeroed tile.
  void pack(const std::byte* rows, int count, std::byte* tile) const;
  void unpack_row(const std::byte* tile, int row, std::byte* blocks) const;
};

}  // namespace rekindle::cpu
