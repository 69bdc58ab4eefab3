// The ways in which a file stores weights, and plain conversions to and from floats.
#pragma once
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "device/weights/blocks.h"

namespace rekindle {

inline constexpr auto kWeightTypes = std::apply(
    [](auto... blocks) {
      return std::array{
          WeightTypeInfo{blocks.kInfo.type, blocks.kInfo.name, blocks.kInfo.block_values, sizeof blocks}...};
    },
    AllBlocks{});

constexpr const WeightTypeInfo& info(WeightType type) { return kWeightTypes[static_cast<size_t>(type)]; }
constexpr bool is_float(WeightType type) { return info(type).block_values == 1; }
constexpr size_t row_bytes(WeightType type, int columns) {
  return static_cast<size_t>(columns / info(type).block_values) * info(type).block_bytes;
}

// Throws on an unknown name.
WeightType weight_type_named(std::string_view name);

// `values` is a whole number of blocks long. The bytes need no alignment.
void dequantize(WeightType type, const std::byte* blocks, std::span<float> values);

// To Q8_0 or Q4_0, with ggml's rounding.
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
