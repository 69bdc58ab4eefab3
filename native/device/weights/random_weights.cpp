#include "device/weights/random_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "device/sampling.h"
#include "device/weights/blocks.h"

namespace rekindle {
namespace {

class Bits {
 public:
  explicit Bits(uint64_t seed) : state_(mix_bits(seed)) {}
  uint64_t next() { return mix_bits(state_ += 0x9e3779b97f4a7c15ULL); }
  float uniform() { return static_cast<float>(next() >> 40) * 0x1p-23F - 1; }

 private:
  uint64_t state_;
};

// Each divides by the spread that the type's random codes have, and cancels their mean.
void set_scale(BlockQ8_0& block, float spread) { block.d = float_to_half(spread / 74); }
void set_scale(BlockQ4_0& block, float spread) { block.d = float_to_half(spread / 4.6F); }
void set_scale(BlockQ5_0& block, float spread) { block.d = float_to_half(spread / 9.2F); }
void set_scale(BlockIQ4_NL& block, float spread) { block.d = float_to_half(spread / 67); }
void set_scale(BlockMXFP4& block, float spread) { block.e = 128 + std::ilogb(spread / 4); }
void set_scale(BlockQ6_K& block, float spread) { block.d = float_to_half(spread / 1370); }
void set_scale(BlockIQ4_XS& block, float spread) { block.d = float_to_half(spread / 1240); }
void set_pair(uint16_t& scale_bits, uint16_t& offset_bits, float scale, float mean_code) {
  scale_bits = float_to_half(scale);
  offset_bits = float_to_half(scale * mean_code);
}
void set_scale(BlockQ4_1& block, float spread) { set_pair(block.d, block.m, spread / 4.6F, -7.5F); }
void set_scale(BlockQ5_1& block, float spread) { set_pair(block.d, block.m, spread / 9.2F, -15.5F); }
void set_scale(BlockQ4_K& block, float spread) { set_pair(block.header.d, block.header.dmin, spread / 260, 7.5F); }
void set_scale(BlockQ5_K& block, float spread) { set_pair(block.header.d, block.header.dmin, spread / 530, 15.5F); }

void set_scale(BlockQ2_K& block, float spread) { set_pair(block.d, block.dmin, spread / 14, 1.5F); }
void set_scale(BlockIQ1_M& block, float spread) {
  for (int i = 0; i < 4; i++)
    block.scales[i] = (block.scales[i] & 0xfff) | (float_to_half(spread / 7) >> 4 * i & 15) << 12;
}
void set_scale(BlockNVFP4& block, float spread) {
  for (uint8_t& scale : block.scales) scale = (scale & 15) + 8 * std::clamp(std::ilogb(spread) + 4, 0, 13);
}
// The other types have one scale, or are never drawn.
template <class Block>
void set_scale(Block& block, float spread) {
  using enum WeightType;
  constexpr WeightType kType = Block::kInfo.type;
  constexpr bool kHasGrid = requires { Block::kGroup; };
  const float codes = kType == Q3_K                        ? 43
                      : kType == IQ1_S                     ? 7
                      : kType == IQ3_S || kType == IQ3_XXS ? 140
                      : kHasGrid                           ? 55
                                                           : 1;
  if constexpr (kType < F8_E4M3) block.d = float_to_half(spread / codes);
}

template <class Block>
void randomize(Block& block, Bits& bits, float spread) {
  std::array<uint64_t, (sizeof(Block) + 7) / 8> words{};
  for (uint64_t& word : words) word = bits.next();
  std::memcpy(&block, words.data(), sizeof block);
  const float size = 1 + bits.uniform() / 2;
  set_scale(block, (bits.next() % 2 == 0 ? spread : -spread) * size);
}

float random_weight(Bits& bits, float spread) { return bits.uniform() * spread * std::numbers::sqrt3_v<float>; }
void randomize(BlockF32& block, Bits& bits, float spread) { block.number = random_weight(bits, spread); }
void randomize(BlockF16& block, Bits& bits, float spread) { block.bits = float_to_half(random_weight(bits, spread)); }
void randomize(BlockBF16& block, Bits& bits, float spread) {
  block.bits = std::bit_cast<uint32_t>(random_weight(bits, spread)) >> 16;
}

}  // namespace

MatrixSource random_matrix(WeightType type, int rows, int columns, uint64_t seed, float spread) {
  const auto read = [=](int first_row, int count, std::byte* out) {
    with_block(type, [&](auto block) {
      for (int row = first_row; row < first_row + count; row++) {
        Bits bits(mix_bits(seed) + row);
        for (int i = 0; i < columns / info(type).block_values; i++, out += sizeof block) {
          randomize(block, bits, spread);
          std::memcpy(out, &block, sizeof block);
        }
      }
    });
  };
  return {type, rows, columns, read};
}

std::vector<float> random_floats(size_t count, uint64_t seed) {
  Bits bits(seed);
  std::vector<float> values(count);
  for (float& value : values) value = bits.uniform();
  return values;
}

}  // namespace rekindle
