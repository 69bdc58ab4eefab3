// The kernels that a vision tower adds. Its attention is the decoder's, between two kernels of these.
#pragma once
#include "device/cuda/kernels/step.h"
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"
#include "device/tower_ops.h"

namespace rekindle::cuda {

struct LayerNormArgs {
  float* rows;
  const float* gain;
  const float* bias;  // null for an RMS norm
  int width;
  float epsilon;
  OperandView output;  // with no blocks, the results replace the rows
  Bounds bounds;
};
void launch_layer_norm(const Stream& stream, const LayerNormArgs& args, int rows);

struct ActivateArgs {
  const float* rows;
  int width;
  TowerActivation activation;
  OperandView output;
  const float* factors;  // may be null
  Bounds bounds;
};
void launch_activate(const Stream& stream, const ActivateArgs& args, int rows);

struct ClampArgs {
  float* values;
  int count;
  Bounds bounds;
};
void launch_clamp(const Stream& stream, const ClampArgs& args);

struct PatchArgs {
  const float* rows;  // queries or keys
  const float* values;
  const float* angles;  // of the first row; may be null
  int pair_distance;
  int heads;
  int head_size;
  int padded_size;  // 64 or 128
  int position;     // of the first row
  void* pages;
  uint16_t* queries;
  StepSegment* segment;
  const void* partials;
  OperandView output;
  Bounds bounds;
};
void launch_store_patches(const Stream& stream, const PatchArgs& args, int rows);
// Writes the queries and the segment that attention reads.
void launch_place_queries(const Stream& stream, const PatchArgs& args, int rows);
// Divides attention's sums by their weights, and leaves out the padding.
void launch_finish_patches(const Stream& stream, const PatchArgs& args, int rows);

}  // namespace rekindle::cuda
