// Choices whose gain only a real card can show. None of them changes a bit. docs/cuda.md explains each.
#pragma once

namespace rekindle {

struct CudaSwitches {
  bool overlap = false;
  bool weight_prefetch = false;
  bool matmul_32 = false;
  bool wide_experts = false;
  bool split_prompts = false;
  bool kv_prefetch = false;
  bool async_save = false;
  bool twin = false;

  bool operator==(const CudaSwitches&) const = default;

  // Each is on unless its variable, such as REKINDLE_CUDA_OVERLAP, is 0. Throws on a value that is not 0 or 1.
  static CudaSwitches from_environment();
};

}  // namespace rekindle
