// Included inside an instruction set's namespace, after its instructions.h.
#pragma once

#include "device/cpu/simd/rows.h"

#include "device/cpu/simd/attention.h"
#include "device/cpu/simd/delta_rule.h"
#include "device/cpu/simd/matmul.h"

// A matrix never has a type that is converted, or F8_E4M3. Those entries only keep the others in their places.
constexpr WeightType type_with_kernel(WeightType type) {
  return type == WeightType::F8_E4M3 ? WeightType::F32 : stored_with_tables(type);
}

template <bool kPrefersPairs, size_t... kTypes>
constexpr auto product_kernels(std::index_sequence<kTypes...> /*types*/) {
  return std::array{product_kernel<type_with_kernel(static_cast<WeightType>(kTypes)), kPrefersPairs>()...};
}

template <bool kPrefersPairs = false>
constexpr Kernels kernel_table(const char* name) {
  constexpr auto kProducts = product_kernels<kPrefersPairs>(std::make_index_sequence<kWeightTypes.size()>());
  return {
      name,     kTileRows, kProducts, attend,     normalize, glu<Activation::kSilu>, glu<Activation::kGelu>, to_halves,
      to_bytes, rotate,    convolve,  delta_rule, blend};
}
