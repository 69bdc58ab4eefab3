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

void pack(Q2KTile& tile, const auto& read) {
  const auto blocks = read(Tag<TileBlocks<BlockQ2_K, 1>>{});
  const TileCodes codes = codes_of(blocks);
  fill_lanes<2>(tile.codes, [&](int g, int t, int word) {
    const auto both_rows = [&](int j) { return codes[g][4 * j + t] | codes[g + 8][4 * j + t] << 2; };
    return both_rows(2 * word) | both_rows(2 * word + 1) << 4;
  });
  for (int row = 0; row < kTileRows; row++) {
    std::memcpy(&tile.scales[row], blocks[row][0].scales, sizeof(uint4));
    tile.d[row] = blocks[row][0].d | static_cast<uint32_t>(blocks[row][0].dmin) << 16;
  }
}

void pack_halves(uint32_t* to, const auto& blocks) {
  for (int g = 0; g < 8; g++) to[g] = blocks[g][0].half() | static_cast<uint32_t>(blocks[g + 8][0].half()) << 16;
}

// Eight scales of a grid type, every `step`th from `first` on. They are odd, and a nibble holds half of one.
uint32_t scale_nibbles(const auto& block, int first, int step) {
  uint32_t nibbles = 0;
  for (int i = 0; i < 8; i++) nibbles |= static_cast<uint32_t>(block.scale(first + i * step) / 2) << 4 * i;
  return nibbles;
}

template <WeightType kType>
void pack(ThreeBitTile<kType>& tile, const auto& read) {
  const auto blocks = read(Tag<TileBlocks<BlockOf<kType>, 1>>{});
  const TileCodes codes = codes_of(blocks);
  const auto as_nibbles = [](uint32_t bytes) {
    bytes = (bytes | bytes >> 4) & 0x00ff00ff;
    return (bytes | bytes >> 8) & 0xffff;
  };
  fill_lanes<3>(tile.codes, [&](int g, int t, int word) {
    const auto selectors = [&](int j) {
      return as_nibbles(codes[g][4 * j + t]) | as_nibbles(codes[g + 8][4 * j + t]) << 16;
    };
    return selectors(word / 3 * 4 + word % 3) | (selectors(word / 3 * 4 + 3) >> word % 3 & 0x11111111) << 3;
  });
  for (int i = 0; i < kTileRows * 16; i++)
    reinterpret_cast<int8_t*>(tile.scales)[i] = static_cast<int8_t>(blocks[i / 16][0].scale(i % 16));
  pack_halves(tile.d, blocks);
}

template <WeightType kType>
void pack(Iq3Tile<kType>& tile, const auto& read) {
  using Tile = Iq3Tile<kType>;
  const auto blocks = read(Tag<TileBlocks<BlockOf<kType>, 1>>{});
  for (int lane = 0; lane < 32; lane++) {
    std::array<uint32_t, 12> words{};
    uint32_t ninth_bits = 0;
    for (int entry = 0; entry < 32; entry++) {
      const auto& block = blocks[lane / 4 + entry % 2 * 8][0];
      const int group = entry / 2 * 4 + lane % 4;
      const uint32_t index = block.index(group);
      words[entry / 4] |= (index & 255) << entry % 4 * 8, ninth_bits |= index >> 8 << entry;
      words[8 + entry / 8] |= (block.signs(group / 2) >> group % 2 * 4 & 15) << entry % 8 * 4;
    }
    for (int i = 0; i < 3; i++) std::memcpy(&tile.codes[i][lane], &words[4 * i], sizeof(uint4));
    if constexpr (Tile::kHasNinthBit) tile.rest[Tile::kNinthBits + lane] = ninth_bits;
  }
  for (int row = 0; row < kTileRows; row++) tile.rest[Tile::kScales + row] = scale_nibbles(blocks[row][0], 0, 2);
  pack_halves(tile.rest + Tile::kD, blocks);
}

template <WeightType kType>
void pack(Iq2Tile<kType>& tile, const auto& read) {
  using Tile = Iq2Tile<kType>;
  const auto blocks = read(Tag<TileBlocks<BlockOf<kType>, 1>>{});
  for (int pair = 0; pair < 16; pair++) {
    std::array<uint32_t, 16> words{};
    std::array<uint32_t, 2> high_bits{};
    for (int shift = 0; shift < 32; shift += 16) {
      const auto& block = blocks[pair / 2 + shift / 2][0];
      const uint32_t scales = kType == IQ2_XXS ? scale_nibbles(block, 0, 2) >> pair % 2 * 16 : 0;
      for (int j = 0; j < 16; j++) {
        const uint32_t index = block.index(2 * j + pair % 2), signs = block.signs(2 * j + pair % 2);
        words[j] |= ((index & 511) | (scales >> j & 1) << 8 | (signs & 127) << 9) << shift;
        high_bits[0] |= index >> 9 << (shift + j), high_bits[1] |= signs >> 7 << (shift + j);
      }
    }
    for (int i = 0; i < 4; i++) std::memcpy(&tile.codes[i][pair], &words[4 * i], sizeof(uint4));
    if constexpr (kType == IQ2_S) std::ranges::copy(high_bits, tile.rest + Tile::kHighBits + 2 * pair);
  }
  if constexpr (kType != IQ2_XXS) {
    for (int i = 0; i < 2 * kTileRows; i++)
      tile.rest[Tile::kScales + i] = scale_nibbles(blocks[i / 2][0], i % 2 * 8, 1);
  }
  pack_halves(tile.rest + Tile::kD, blocks);
}

template <WeightType kType>
void pack(FineTile<kType>& tile, const auto& read) {
  const auto blocks = read(Tag<TileBlocks<BlockOf<kType>, 8>>{});
  pack_codes(tile.codes, codes_of(blocks));
  // Every block starts with its scale, which its minimum or its second scale follows.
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

void repack_strip(WeightType type, const std::byte* rows, int row_count, int columns, std::byte* strip) {
  const size_t stride = row_bytes(type, columns);
  visit_tile(type, [&]<class Tile>(Tag<Tile>) {
    for (int index = 0; index < row_tiles<Tile>(columns); index++) {
      pack(reinterpret_cast<Tile*>(strip)[index], [&]<class Blocks>(Tag<Blocks>) {
        static_assert(20 * sizeof(Tile) <= 21 * sizeof(Blocks), "people choose a file that fits their card");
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
