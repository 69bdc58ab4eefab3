#include "device/weights/weight_type.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <string>

namespace rekindle {
namespace {

constexpr bool is_in_order() {
  return std::ranges::all_of(kWeightTypes, [](const WeightTypeInfo& known) { return &info(known.type) == &known; });
}
static_assert(is_in_order(), "AllBlocks must follow WeightType");

// With its sign. Unlike a search for the largest magnitude, the two bounds vectorise.
float farthest_from_zero(const float* values) {
  float low = 0, high = 0;
  for (int i = 0; i < 32; i++) {
    low = std::min(low, values[i]);
    high = std::max(high, values[i]);
  }
  if (high != -low) return high > -low ? high : low;
  return *std::find_if(values, values + 31, [&](float value) { return std::abs(value) == high; });
}

// Also turns a NaN into a number, since converting one to an integer is undefined.
float limited(float value, float low, float high) { return std::min(high, std::max(low, value)); }

void quantize_block(const float* values, BlockQ8_0& block) {
  const float scale = std::abs(farthest_from_zero(values)) / 127;
  const float inverse = scale != 0 ? 1 / scale : 0;
  block.d = float_to_half(scale);
  for (int i = 0; i < 32; i++) {
    const float scaled = limited(values[i] * inverse, -127, 127);
    block.qs[i] = static_cast<int8_t>(scaled + std::copysign(std::nextafter(0.5F, 0.F), scaled));
  }
}

void quantize_block(const float* values, BlockQ4_0& block) {
  const float scale = farthest_from_zero(values) / -8;
  const float inverse = scale != 0 ? 1 / scale : 0;
  block.d = float_to_half(scale);
  const auto code = [&](int i) { return static_cast<int>(limited(values[i] * inverse + 8.5F, 0, 15)); };
  for (int i = 0; i < 16; i++) block.qs[i] = code(i) | code(i + 16) << 4;
}

// To nearest, and ties to even.
void quantize_block(const float* values, BlockBF16& block) {
  const auto bits = std::bit_cast<uint32_t>(*values);
  block.bits = std::isnan(*values) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class Block>
void quantize_as(std::span<const float> values, std::byte* blocks) {
  for (size_t at = 0; at < values.size(); at += Block::kInfo.block_values, blocks += sizeof(Block)) {
    Block block{};
    quantize_block(&values[at], block);
    std::memcpy(blocks, &block, sizeof block);
  }
}

}  // namespace

WeightType weight_type_named(std::string_view name) {
  for (const WeightTypeInfo& known : kWeightTypes) {
    if (known.name == name) return known.type;
  }
  throw std::invalid_argument("unknown weight type " + std::string(name));
}

void dequantize(WeightType type, const std::byte* blocks, std::span<float> values) {
  with_block(type, [&](auto block) {
    constexpr int kValues = decltype(block)::kInfo.block_values;
    for (size_t at = 0; at < values.size(); at += kValues, blocks += sizeof block) {
      std::memcpy(&block, blocks, sizeof block);
      for (int i = 0; i < kValues; i++) values[at + i] = block.value(i);
    }
  });
}

void quantize(WeightType type, std::span<const float> values, std::byte* blocks) {
  if (type == WeightType::Q8_0) {
    quantize_as<BlockQ8_0>(values, blocks);
  } else if (type == WeightType::Q4_0) {
    quantize_as<BlockQ4_0>(values, blocks);
  } else if (type == WeightType::BF16) {
    quantize_as<BlockBF16>(values, blocks);
  } else {
    throw std::invalid_argument("cannot quantise to " + std::string(info(type).name));
  }
}

}  // namespace rekindle
