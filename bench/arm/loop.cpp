// Usage: loop TOKENS CALLS. Multiplies 32 rows of 2,048 Q4_K weights, for count.ts. No branch depends on their values.
#include <cstddef>
#include <cstdlib>

constexpr int kRows = 32, kColumns = 2048, kMostTokens = 64;
alignas(64) std::byte weights[kRows * kColumns], inputs[2 * kMostTokens * kColumns];
float outputs[kMostTokens * kRows];

#ifdef PEER_GEMV
using Kernel = void(int columns, float* out, size_t stride, const void* weights, const void* in, int tokens, int rows);
extern "C" Kernel PEER_GEMV, PEER_GEMM;

// llama.cpp takes tokens in fours, and the rest one by one.
void multiply(int tokens) {
  if (tokens >= 4) PEER_GEMM(kColumns, outputs, kRows, weights, inputs, tokens / 4 * 4, kRows);
  for (int i = 0; i < tokens % 4; i++) PEER_GEMV(kColumns, outputs, kRows, weights, inputs, 1, kRows);
}
#else
#include "device/cpu/cpu_device.h"

const rekindle::cpu::Kernels& kernels = *rekindle::cpu::supported_kernels().at(0);

// One tile at a time, as the device does at its least favourable.
void multiply(int tokens) {
  const auto& product = kernels.products[static_cast<size_t>(rekindle::WeightType::Q4_K)];
  for (int row = 0; row < kRows; row += kernels.tile_rows) {
    product.multiply({.weights = weights,
                      .tiles = 1,
                      .tile_step = 1,
                      .columns = kColumns,
                      .inputs = inputs,
                      .tokens = tokens,
                      .output = outputs,
                      .output_stride = kRows,
                      .rows = kernels.tile_rows});
  }
}
#endif

int main(int /*count*/, char** arguments) {
  for (int calls = std::atoi(arguments[2]); calls > 0; calls--) multiply(std::atoi(arguments[1]));
}
