#include "device/cuda/repack.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "device/cuda/kernels/tiles.h"
#include "device/weights/blocks.h"

namespace rekindle::cuda {
namespace {

using enum WeightType;

// One tile's values as the file has them. Where the matrix ends they are zero bytes: in every type a zero weight.
template <class Block, int kCount>
using TileBlocks = std::array<std::array<Block, kCount>, kTileRows>;

// A byte for each code, and so a word for each four: word 4j + t is word j of lane t.
using RowCodes = std::array<uint32_t, kBlock / 4>;
using TileCodes = std::array<RowCodes, kTileRows>;

template <class Block, size_t kCount>
TileCodes codes_of(const std::array<std::array<Block, kCount>, kTileRows>& blocks) {
  constexpr int kValues = kBlock / kCount;
  TileCodes codes;
  for (int row = 0; row < kTileRows; row++) {
    std::array<uint8_t, kBlock> bytes;
    // Unrolled, each run of 16 has constant shifts, and compiles to a few vector instructions.
#pragma GCC unroll 16
    for (int first = 0; first < kBlock; first += 16) {
#pragma GCC unroll 16
      for (int i = 0; i < 16; i++) {
        bytes[first + i] = static_cast<uint8_t>(blocks[row][first / kValues].code(first % kValues + i));
      }
    }
    std::memcpy(codes[row].data(), bytes.data(), kBlock);
  }
  return codes;
}

// Word j of lane 4g + t is word_of(g, t, j).
template <int kVectors, class WordOf>
void fill_lanes(uint4 (*vectors)[32], WordOf word_of) {
  for (int lane = 0; lane < 32; lane++) {
    const auto word = [&](int j) -> uint32_t { return word_of(lane / 4, lane % 4, j); };
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; i++)
      vectors[i][lane] = {word(4 * i), word(4 * i + 1), word(4 * i + 2), word(4 * i + 3)};
  }
}

void pack_codes(Codes4& to, const TileCodes& codes) {
  fill_lanes<4>(to.words, [&](int g, int t, int j) {
    return (codes[g][4 * j + t] & 0x0f0f0f0f) | (codes[g + 8][4 * j + t] & 0x0f0f0f0f) << 4;
  });
}

void pack_codes(Codes5& to, const TileCodes& codes) {
  pack_codes(to.low, codes);
  fill_lanes<1>(&to.fifth, [&](int g, int t, int word) {
    uint32_t bits = 0;
    for (int k = 0, at = 16 * word + t; k < 4; k++, at += 4) {
      bits |= ((codes[g][at] & 0x10101010) >> 4 | (codes[g + 8][at] & 0x10101010)) << k;
    }
    return bits;
  });
}

void pack_codes(Codes8& to, const TileCodes& codes) {
  fill_lanes<8>(to.words, [&](int g, int t, int j) { return codes[g + j / 16 * 8][j % 16 * 4 + t]; });
}

// `read` gives the tile's values as the blocks that are asked for.
template <WeightType kType, class Block = std::conditional_t<kType == Q4_K, BlockQ4_K, BlockQ5_K>>
void pack(KTile<kType>& tile, const auto& read) {
  const auto blocks = read(Tag<TileBlocks<Block, 1>>{});
  pack_codes(tile.codes, codes_of(blocks));
  for (int row = 0; row < kTileRows; row++) std::memcpy(&tile.header[row], &blocks[row][0].header, sizeof(uint4));
}

void pack(Q6KTile& tile, const auto& read) {
  const auto blocks = read(Tag<TileBlocks<BlockQ6_K, 1>>{});
  const TileCodes codes = codes_of(blocks);
  fill_lanes<6>(tile.codes, [&](int g, int t, int j) {
    // Flipping the top bit of a 6-bit code subtracts 32 in two's complement.
    const auto operand = [&](int k) { return codes[g + k % 2 * 8][j / 3 * 8 + k / 2 * 4 + t] ^ 0x20202020; };
    return operand(j % 3) << 2 | (operand(3) >> (4 - j % 3 * 2) & 0x03030303);
  });
  for (int row = 0; row < kTileRows; row++) std::memcpy(&tile.scales[row], blocks[row][0].scales, sizeof(uint4));
  for (int g = 0; g < 8; g++) tile.d[g] = blocks[g][0].d | static_cast<uint32_t>(blocks[g + 8][0].d) << 16;
}

void pack(IQ4XSTile& tile, const auto& read) {
  const auto blocks = read(Tag<TileBlocks<BlockIQ4_XS, 1>>{});
  pack_codes(tile.codes, codes_of(blocks));
  for (int row = 0; row < kTileRows; row++) std::memcpy(&tile.header[row], blocks[row].data(), sizeof(uint2));
}

template <WeightType kType>
auto fine_block() {
  if constexpr (kType == Q8_0) return BlockQ8_0{};
  if constexpr (kType == Q4_0) return BlockQ4_0{};
  if constexpr (kType == Q4_1) return BlockQ4_1{};
  if constexpr (kType == Q5_0) return BlockQ5_0{};
  if constexpr (kType == Q5_1) return BlockQ5_1{};
  if constexpr (kType == IQ4_NL) return BlockIQ4_NL{};
  if constexpr (kType == MXFP4) return BlockMXFP4{};
}

template <WeightType kType>
void pack(FineTile<kType>& tile, const auto& read) {
  const auto blocks = read(Tag<TileBlocks<decltype(fine_block<kType>()), 8>>{});
  pack_codes(tile.codes, codes_of(blocks));
  // Every block starts with its scale, which its minimum follows.
  constexpr size_t kScaleBytes = sizeof(tile.scales[0][0]) / 8;
  for (size_t field = 0; field < std::size(tile.scales); field++) {
    for (int i = 0; i < kTileRows * 8; i++) {
      std::memcpy(reinterpret_cast<std::byte*>(tile.scales[field]) + i * kScaleBytes,
                  reinterpret_cast<const std::byte*>(&blocks[i / 8][i % 8]) + field * kScaleBytes, kScaleBytes);
    }
  }
}

template <WeightType kType>
void pack(FloatTile<kType>& tile, const auto& read) {
  constexpr int kVectors = FloatTile<kType>::kVectors, kPerRow = 16 * kVectors;
  const auto vectors = read(Tag<TileBlocks<uint4, kPerRow>>{});
  for (int row = 0; row < kTileRows; row++) {
    for (int i = 0; i < kPerRow; i++) {
      tile.values[row / 8][i / kVectors / 4][i % kVectors][row % 8 * 4 + i / kVectors % 4] = vectors[row][i];
    }
  }
}

template <class Tile>
int row_tiles(int columns) {
  return ceil_div(columns, kBlock) * (kBlock / Tile::Input::kValues);
}

}  // namespace

size_t strip_bytes(WeightType type, int columns) {
  return kTileRows * row_bytes(type, ceil_div(columns, kBlock) * kBlock);
}

void repack_strip(WeightType type, const std::byte* rows, int row_count, int columns, std::byte* strip) {
  const size_t stride = row_bytes(type, columns);
  visit_tile(type, [&]<class Tile>(Tag<Tile>) {
    for (int index = 0; index < row_tiles<Tile>(columns); index++) {
      pack(reinterpret_cast<Tile*>(strip)[index], [&]<class Blocks>(Tag<Blocks>) {
        static_assert(sizeof(Blocks) == sizeof(Tile));
        constexpr size_t kBytes = sizeof(Blocks) / kTileRows;
        const size_t first = std::min(index * kBytes, stride);
        Blocks blocks{};
        for (int row = 0; row < row_count; row++) {
          std::memcpy(blocks[row].data(), rows + row * stride + first, std::min(kBytes, stride - first));
        }
        return blocks;
      });
    }
  });
}

}  // namespace rekindle::cuda
