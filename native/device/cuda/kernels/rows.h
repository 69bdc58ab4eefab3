// The small kernels around the products.
#pragma once
#include "device/cuda/kernels/step.h"
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"
#include "device/device.h"

namespace rekindle::cuda {

struct EmbedArgs {
  const void* tiles;
  WeightType type;
  int width;
  const StepRow* rows;
  float* output;
  float scale;
};
void launch_embed(const Stream& stream, const EmbedArgs& args, int rows);

struct NormArgs {
  float* residual;
  const float* delta;  // may be null
  const float* gain;
  const int* picked_rows;  // null for all rows, whose residual is then updated
  int width;
  float epsilon;
  OperandView output;                 // with no form, the results replace the residual
  const float* delta_gain = nullptr;  // of a norm that the delta goes through first
  float delta_epsilon = 0;
  float delta_scale = 1;
  float sum_scale = 1;
  bool divides = true;
};
void launch_norm(const Stream& stream, const NormArgs& args, int rows);

struct GluArgs {
  const float* gate_up;
  int width;  // of each half
  OperandView output;
  Activation activation;
  const int* picked_rows = nullptr;  // of both; a negative one is skipped
  SwigluClamp clamp{};
};
void launch_glu(const Stream& stream, const GluArgs& args, int rows);

struct LayerInputArgs {
  const float* gate;
  const float* projected;
  const float* embedded;
  const float* gain;
  int width;
  int stride;  // of `projected` and `embedded`
  float epsilon;
  float scale;
  OperandView output;
};
void launch_layer_input(const Stream& stream, const LayerInputArgs& args, int rows);

struct JoinArgs {
  const float* left;
  const float* right;
  int left_width;
  int right_width;
  OperandView output;
};
void launch_join(const Stream& stream, const JoinArgs& args, int rows);

struct ConvolveArgs {
  const float* input;
  const float* base;     // from the first tap on
  const float* dynamic;  // likewise
  float* output;
  const StepRow* rows;
  int width;
  int dynamic_stride;
  int taps;
  int group_size;
};
void launch_convolve(const Stream& stream, const ConvolveArgs& args, int rows);

struct CapLogitsArgs {
  float* logits;
  int count;
  float scale;
  float cap;
};
void launch_cap_logits(const Stream& stream, const CapLogitsArgs& args);

struct CopyRowsArgs {
  const float* from;
  const float* added;  // may be null
  float* to;
  int width;
  int to_stride;
  float added_scale = 1;
  const float* gates = nullptr;  // one for each row, whose sigmoid replaces that scale
  float sum_scale = 1;
};
void launch_copy_rows(const Stream& stream, const CopyRowsArgs& args, int rows);

// Of the kernels that were loaded, which may be built for an older card than this one.
cudaError_t get_kernel_attributes(cudaFuncAttributes& attributes);

}  // namespace rekindle::cuda
