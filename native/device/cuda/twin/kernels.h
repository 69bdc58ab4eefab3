// The twin's inner loops, which are compiled once for each instruction set.
#pragma once
#include <span>
#include <vector>

#include "device/cuda/twin/inputs.h"
#include "device/resources.h"

namespace rekindle::cuda {

struct TwinToken {
  const InputBlock* input;  // one after another along the row
  float* output;
};

// Some rows of a matrix, which start a strip, times any number of tokens.
struct StripProduct {
  const std::byte* tiles;  // these two are those of the first row
  const float* bias;       // may be null
  int rows;
  int columns;
  std::span<const TwinToken> tokens;
  int first_output;  // where the first row's result goes in a token's output
};

struct TwinKernels {
  using Multiply = void (*)(const StripProduct& product);

  const char* name;
  bool fast;
  Multiply (*multiply_for)(WeightType type);  // null for a type that has no twin
  void (*glu)(const float* gate, const float* up, int count, Activation activation, SwigluClamp clamp, float* out);
};

// Those that this CPU runs, from the fastest to the portable ones. All give the same bits.
std::vector<const TwinKernels*> supported_twin_kernels();

extern const TwinKernels kAvx512Twin, kAvx2Twin, kPortableTwin;

}  // namespace rekindle::cuda
