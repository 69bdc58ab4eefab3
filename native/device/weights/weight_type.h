// The ways in which a file stores weights, and plain conversions to and from floats.
#pragma once
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace rekindle {

enum class WeightType : uint8_t {
  F32,
  F16,
  BF16,
  Q8_0,
  Q4_0,
  Q4_1,
  Q5_0,
  Q5_1,
  IQ4_NL,
  MXFP4,
  Q4_K,
  Q5_K,
  Q6_K,
  IQ4_XS
};

struct WeightTypeInfo {
  WeightType type;
  std::string_view name;
  int block_values;
  int block_bytes;
};

inline constexpr std::array<WeightTypeInfo, 14> kWeightTypes{{
    {WeightType::F32, "F32", 1, 4},
    {WeightType::F16, "F16", 1, 2},
    {WeightType::BF16, "BF16", 1, 2},
    {WeightType::Q8_0, "Q8_0", 32, 34},
    {WeightType::Q4_0, "Q4_0", 32, 18},
    {WeightType::Q4_1, "Q4_1", 32, 20},
    {WeightType::Q5_0, "Q5_0", 32, 22},
    {WeightType::Q5_1, "Q5_1", 32, 24},
    {WeightType::IQ4_NL, "IQ4_NL", 32, 18},
    {WeightType::MXFP4, "MXFP4", 32, 17},
    {WeightType::Q4_K, "Q4_K", 256, 144},
    {WeightType::Q5_K, "Q5_K", 256, 176},
    {WeightType::Q6_K, "Q6_K", 256, 210},
    {WeightType::IQ4_XS, "IQ4_XS", 256, 136},
}};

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
