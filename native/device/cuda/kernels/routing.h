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
