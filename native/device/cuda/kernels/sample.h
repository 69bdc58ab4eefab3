// Chooses tokens on the device, by the rules in device/sampling.h.
#pragma once
#include "device/cuda/kernels/sizes.h"
#include "device/cuda/runtime.h"
#include "device/sampling.h"

namespace rekindle::cuda {

// A SampleRequest, with its spans copied to the device.
struct SampleRow {
  uint64_t noise_key;
  const LogitAdjustment* adjustments;
  const uint32_t* mask;  // may be null
  int adjustment_count;
  int token_count;
  float temperature;
  int top_k;
  float top_p;
  float min_p;
  Token forced;
  int alternatives;  // at most token_count
};

struct SampleResult {
  Candidate chosen;
  Candidate alternatives[kMaxAlternatives];
};

static_assert(sizeof(SampleRow) == kSampleRowBytes && sizeof(SampleResult) == kSampleResultBytes);

struct SampleArgs {
  const float* logits;  // [row][width], as are the next two
  float* adjusted;
  Token* shortlists;
  const SampleRow* rows;
  SampleResult* results;
  int width;
};

void launch_sample(const Stream& stream, const SampleArgs& args, int rows);

}  // namespace rekindle::cuda
