// Included inside an instruction set's namespace, after its instructions.h.
#pragma once

#include "device/cpu/simd/rows.h"

#include "device/cpu/simd/attention.h"
#include "device/cpu/simd/matmul.h"

template <size_t... kTypes>
constexpr auto product_kernels(std::index_sequence<kTypes...> /*types*/) {
  return std::array{product_kernel<static_cast<WeightType>(kTypes)>()...};
}

constexpr Kernels kernel_table(const char* name) {
  return {name,   kTileRows, product_kernels(std::make_index_sequence<kWeightTypes.size()>()), attend, normalize,
          swiglu, to_halves};
}
