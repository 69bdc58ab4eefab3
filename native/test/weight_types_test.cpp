#include <cmath>
#include <stdexcept>
#include <string>

#include "device/weights/convert.h"
#include "device/weights/random_weights.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

// Any bytes at all, as test/oracles/dequantize.py draws them. So some scales are subnormal, infinite or NaN.
uint32_t digest_of_values(const WeightTypeInfo& type) {
  constexpr size_t kBlocks = 600;
  std::vector<std::byte> bytes(kBlocks * type.block_bytes);
  uint32_t state = 1, digest = 2166136261;
  for (std::byte& byte : bytes) byte = static_cast<std::byte>((state = state * 1664525 + 1013904223) >> 24);
  std::vector<float> values(kBlocks * type.block_values);
  dequantize(type.type, bytes.data(), values);
  for (const float value : values)
    digest = (digest ^ (std::isnan(value) ? 1 : std::bit_cast<uint32_t>(value))) * 16777619, digest ^= digest >> 15;
  return digest;
}

std::vector<float> values_of(const MatrixSource& source) {
  std::vector<std::byte> bytes(source.bytes());
  std::vector<float> values(static_cast<size_t>(source.rows) * source.columns);
  source.read(0, source.rows, bytes.data());
  dequantize(source.type, bytes.data(), values);
  return values;
}

}  // namespace

TEST(small_types_have_the_bits_of_the_gguf_package) {
  const std::vector<std::pair<std::string, uint32_t>> digests{
      {"Q2_K", 0xa79492ce},  {"Q3_K", 0x4903b9a1},   {"IQ3_S", 0x85325d99},   {"IQ3_XXS", 0xbfcf396d},
      {"IQ2_S", 0x1cab11c3}, {"IQ2_XS", 0x65dda1a6}, {"IQ2_XXS", 0x7d8e29f4}, {"IQ1_S", 0x89b917b4},
      {"IQ1_M", 0x91f0abd8}, {"TQ1_0", 0x6775c02d},  {"TQ2_0", 0xdea62215},   {"Q2_0", 0x7c3cf890},
      {"Q1_0", 0xcf349101},  {"NVFP4", 0xcd713eaf},  {"F8_E4M3", 0x45db2849}};
  for (const auto& [name, digest] : digests) {
    if (digest_of_values(info(weight_type_named(name))) != digest) throw std::runtime_error(name + " differs");
  }
}

TEST(conversions_change_no_value) {
  for (const WeightTypeInfo& known : kFileTypes) {
    // The second gives subnormal scales.
    for (const float spread : {0.5F, 1e-4F}) {
      const MatrixSource source = random_matrix(known.type, 40, 512, 1, spread);
      CHECK(values_of(converted(source, stored_with_tables(known.type))) == values_of(source));
    }
  }
}

}  // namespace rekindle::test
