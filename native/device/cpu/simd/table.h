// Included inside an instruction set's namespace, after its instructions.h.
#pragma once

#include "device/cpu/simd/rows.h"

#include "device/cpu/simd/attention.h"
#include "device/cpu/simd/delta_rule.h"
#include "device/cpu/simd/matmul.h"

template <bool kPrefersPairs, size_t... kTypes>
constexpr auto product_kernels(std::index_sequence<kTypes...> /*types*/) {
  return std::array{product_kernel<static_cast<WeightType>(kTypes), kPrefersPairs>()...};
}

template <bool kPrefersPairs = false>
constexpr Kernels kernel_table(const char* name) {
  constexpr auto kProducts = product_kernels<kPrefersPairs>(std::make_index_sequence<kWeightTypes.size()>());
  return {name,      kTileRows, kProducts, attend,   normalize, glu<Activation::kSilu>, glu<Activation::kGelu>,
          to_halves, to_bytes,  rotate,    convolve, delta_rule};
}
