#include "device/cuda/switches.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace rekindle {
namespace {

bool is_on(const std::string& name) {
  const char* variable = std::getenv(name.c_str());
  const std::string value = variable != nullptr ? variable : "";
  if (value.empty() || value == "0" || value == "1") return value != "0";
  throw std::invalid_argument(name + " must be 0 or 1, not \"" + value + "\"");
}

}  // namespace

CudaSwitches CudaSwitches::from_environment() {
  return {.overlap = is_on("REKINDLE_CUDA_OVERLAP"),
          .weight_prefetch = is_on("REKINDLE_CUDA_WEIGHT_PREFETCH"),
          .matmul_32 = is_on("REKINDLE_CUDA_MATMUL_32"),
          .wide_experts = is_on("REKINDLE_CUDA_WIDE_EXPERTS"),
          .split_prompts = is_on("REKINDLE_CUDA_SPLIT_PROMPTS"),
          .kv_prefetch = is_on("REKINDLE_CUDA_KV_PREFETCH"),
          .async_save = is_on("REKINDLE_CUDA_ASYNC_SAVE"),
          .twin = is_on("REKINDLE_CUDA_TWIN")};
}

}  // namespace rekindle
