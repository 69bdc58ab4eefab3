// The ways in which a file stores weights, and plain conversions to and from floats.
#pragma once
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <tuple>

#include "device/weights/small_blocks.h"

namespace rekindle {

// In the order of WeightType.
using AllBlocks =
    std::tuple<BlockF32, BlockF16, BlockBF16, BlockQ8_0, BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockIQ4_NL,
               BlockMXFP4, BlockQ4_K, BlockQ5_K, BlockQ6_K, BlockIQ4_XS, BlockQ2_K, ThreeBitBlock<WeightType::Q3_K>,
               BlockIQ3_S, BlockIQ3_XXS, BlockIQ2_S, BlockIQ2_XS, BlockIQ2_XXS, BlockIQ1_S, BlockIQ1_M, BlockTQ1_0,
               BlockTQ2_0, BlockQ2_0, BlockQ1_0, BlockNVFP4, BlockF8_E4M3, FourBitBlock<WeightType::IQ3_S_TABLE>,
               FourBitBlock<WeightType::IQ3_XXS_TABLE>, ThreeBitBlock<WeightType::IQ2_TABLE>,
               ThreeBitBlock<WeightType::IQ1_TABLE>, BlockFP4>;

template <WeightType kType>
using BlockOf = std::tuple_element_t<static_cast<size_t>(kType), AllBlocks>;

// Calls `visit` with an empty block of the type.
template <class Visit>
void with_block(WeightType type, Visit&& visit) {
  std::apply([&](auto... blocks) { ((blocks.kInfo.type == type ? visit(blocks) : void()), ...); }, AllBlocks{});
}

inline constexpr auto kWeightTypes = std::apply(
    [](auto... blocks) {
      return std::array{
          WeightTypeInfo{blocks.kInfo.type, blocks.kInfo.name, blocks.kInfo.block_values, sizeof blocks}...};
    },
    AllBlocks{});

// Those in which a file's matrix can reach a device.
inline constexpr std::span kFileTypes(kWeightTypes.data(), static_cast<size_t>(WeightType::F8_E4M3));

constexpr const WeightTypeInfo& info(WeightType type) { return kWeightTypes[static_cast<size_t>(type)]; }
constexpr bool is_float(WeightType type) { return info(type).block_values == 1; }
constexpr size_t row_bytes(WeightType type, int columns) {
  return static_cast<size_t>(columns / info(type).block_values) * info(type).block_bytes;
}

// Throws on an unknown name.
WeightType weight_type_named(std::string_view name);

// `values` is a whole number of blocks long. The bytes need no alignment.
void dequantize(WeightType type, const std::byte* blocks, std::span<float> values);

// To Q8_0 or Q4_0 with ggml's rounding, or to BF16.
void quantize(WeightType type, std::span<const float> values, std::byte* blocks);

// A matrix on its way to a device, which reads it in pieces so that no whole copy is ever held.
struct MatrixSource {
  WeightType type;
  int rows;
  int columns;
  // Writes `count` rows in the file's layout. Several threads may call it at once. It may throw.
  std::function<void(int first_row, int count, std::byte* out)> read;
  // Tells the system that the file's bytes will not be read again. It may be empty.
  std::function<void()> drop_cache{};

  [[nodiscard]] size_t bytes() const { return row_bytes(type, columns) * rows; }
};

}  // namespace rekindle
