// Sends rows to their experts and back. It all stays on the device, under grids that depend on the row count alone.
#pragma once
#include "device/cuda/kernels/matmul.h"
#include "device/cuda/kernels/step.h"

namespace rekindle::cuda {

// The first three are [row][used], by ascending expert. A row that only pads the step has -1 for experts and slots.
struct RoutingArgs {
  int* experts;
  float* shares;
  int* slots;
  SlotTile* tiles;
  const float* scores;
  const StepRow* rows;
  Routing routing;
  int row_count;
  int slots_per_tile;
  OperandView from;
  OperandView to;
  const float* scales;  // of each expert's share; may be null
};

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

// Fills the shares, slots and tiles, and copies each row of `from` to its slots in `to`.
void launch_route(const Stream& stream, const RoutingArgs& args);

struct MixArgs {
  const float* results;  // [slot][width]
  const float* shares;
  const int* slots;
  float* output;
  int used;
  int width;
};
void launch_mix(const Stream& stream, const MixArgs& args, int rows);

}  // namespace rekindle::cuda
