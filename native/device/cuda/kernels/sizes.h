// The sizes of what the kernels read and write. It needs no CUDA header, so any build can plan for a card.
#pragma once
#include <array>
#include <cstdint>

#include "device/cuda/switches.h"
#include "device/resources.h"
#include "device/weights/convert.h"

namespace rekindle::cuda {

inline constexpr int kBlock = 256;  // rows are padded with zeros to a multiple of this
inline constexpr int kTileRows = 16;
inline constexpr int kTileTokens = 8;
// A prompt's kernel reads whole groups of this many tokens, so an operand has room for a multiple of it.
inline constexpr int kOperandTokens = 64;

constexpr int ceil_div(int value, int step) { return (value + step - 1) / step; }

enum class InputForm : uint8_t { kCoarse, kFine, kHalf };

constexpr InputForm input_form(WeightType type) {
  if (is_float(type)) return InputForm::kHalf;
  return info(stored_with_grids(type)).block_values == kBlock ? InputForm::kCoarse : InputForm::kFine;
}

// Of one block of a tile of tokens, by InputForm.
inline constexpr std::array<size_t, 3> kInputBytes{2208, 2304, 4160};

constexpr size_t input_bytes(InputForm form, int rows, int width) {
  return kInputBytes[static_cast<size_t>(form)] * ceil_div(rows, kTileTokens) * ceil_div(width, kBlock);
}

// Of the tiles of 16 rows, in a type that needs no conversion. tiles.h explains the three that outgrow the file.
constexpr size_t strip_bytes(WeightType type, int columns) {
  using enum WeightType;
  const size_t block = type == Q3_K || type == IQ1_TABLE ? 1824
                       : type == IQ3_XXS                 ? 1632
                                                         : kTileRows * row_bytes(type, kBlock);
  return block * ceil_div(columns, kBlock);
}

// The prompt kernel takes over once its tiles would be over a third full. It reads the inputs an eighth as often.
constexpr int slots_per_tile(const Routing& routing, int rows, const CudaSwitches& switches) {
  if (rows <= kTileTokens) return kTileTokens;
  return switches.wide_experts && rows * routing.used >= 24 * routing.experts ? kOperandTokens : 2 * kTileTokens;
}

// At worst, every expert leaves one tile partly filled.
constexpr int slot_tile_count(const Routing& routing, int rows, int slots_per_tile) {
  const int choices = rows * routing.used, most = choices / slots_per_tile + routing.experts;
  return choices < most ? choices : most;
}

inline constexpr std::array kHeadSizes{64, 128, 256, 512};
// The queries that one block of a prompt takes.
inline constexpr int kBlockQueries = 64;
// Of the softmax of one query over some chunks.
constexpr size_t partial_bytes(int head_size) { return sizeof(float) * head_size + 16; }

// Of a DeltaNet.
inline constexpr int kMaxKeySize = 128;

// Of a SampleRow and a SampleResult.
inline constexpr size_t kSampleRowBytes = 56, kSampleResultBytes = 168;

}  // namespace rekindle::cuda
