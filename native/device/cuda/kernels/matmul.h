// Weights times inputs, from one token to a whole prompt.
#pragma once
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"
#include "device/cuda/switches.h"
#include "device/device.h"

namespace rekindle::cuda {

struct MatmulPart {
  const void* tiles;  // [rows / 16][tile along the row]
  const float* bias;  // may be null
  float* output;      // the first token's first result
  int rows;
  WeightType type;
  uint32_t frame_offset = 0;  // with frames, where its tiles start in each
};

// With experts, the rows of an operand are slots. Each tile of slots goes to one expert, and may not be full.
struct alignas(8) SlotTile {
  int expert;
  int filled;
};

// Matrices that read the same form of one operand. Unused parts have no rows.
struct MatmulArgs {
  MatmulPart parts[kMaxProjections];
  const void* input;
  int row_tiles;  // along one row
  int tokens;
  int output_stride;
  // With experts: `tokens` counts slots, and a part's tiles and bias hold its rows once for each expert.
  const SlotTile* slot_tiles = nullptr;
  int slots_per_tile = 0;  // 8, 16 or 64
  // For experts that have been fetched: the address of each one's tiles, which replaces those of the parts.
  const std::byte* const* frames = nullptr;
  bool waits_first = false;  // for the previous kernel, before it fetches any weights
};

template <class Input>
void launch_matmul(const Stream& stream, MatmulArgs args, const CudaSwitches& switches);

}  // namespace rekindle::cuda
