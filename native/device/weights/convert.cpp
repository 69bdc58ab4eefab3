#include "device/weights/convert.h"

#include <cstring>
#include <stdexcept>
#include <vector>

namespace rekindle {
namespace {

template <class Block>
auto codes_of(const Block& block) {
  std::array<uint8_t, Block::kInfo.block_values> codes;
  if constexpr (requires { Block::kGroup; }) {
    for (int e = 0; e < 32; e++) {
      const uint64_t eight = eight_codes(block, e);
      std::memcpy(&codes[8 * e], &eight, sizeof eight);
    }
  } else {
    for (int i = 0; i < std::ssize(codes); i++) codes[i] = block.code(i);
  }
  return codes;
}

void pack_two_bits(const std::array<uint8_t, 256>& codes, uint8_t* bytes) {
  for (int half = 0; half < 2; half++) {
    const uint8_t* from = &codes[128 * half];
    for (int i = 0; i < 32; i++)
      bytes[32 * half + i] =
          (from[i] & 3) | (from[32 + i] & 3) << 2 | (from[64 + i] & 3) << 4 | (from[96 + i] & 3) << 6;
  }
}

// Each writes as many zeroed blocks as hold the weights of `from`.
template <WeightType kType>
void convert(const auto& from, ThreeBitBlock<kType>* to) {
  const auto codes = codes_of(from);
  pack_two_bits(codes, to->qs);
  for (int bit = 0; bit < 8; bit++) {
    for (int i = 0; i < 32; i++) to->high[i] |= codes[32 * bit + i] >> 2 << bit;
  }
  for (int h = 0; h < 16; h++) {
    const int scale = from.scale(h) + 32;
    to->scales[h % 8] |= (scale & 15) << (h / 8 * 4), to->scales[8 + h % 4] |= scale >> 4 << (h / 4 * 2);
  }
  to->d = from.half();
}

template <WeightType kType>
void convert(const auto& from, FourBitBlock<kType>* to) {
  const auto codes = codes_of(from);
  BlockIQ4_XS& block = to->layout;
  for (int s = 0; s < 8; s++) {
    const int scale = from.scale(2 * s) + 32;
    block.scales_l[s / 2] |= (scale & 15) << (s % 2 * 4), block.scales_h |= scale >> 4 << 2 * s;
    split_into_nibbles(&codes[32 * s], &block.qs[16 * s]);
  }
  block.d = from.half();
}

void convert(const auto& from, BlockQ2_K* to) {
  pack_two_bits(codes_of(from), to->qs);
  std::memset(to->scales, 0x11, sizeof to->scales);
  to->d = to->dmin = from.d;
}

void convert(const auto& from, BlockQ4_0* to) {
  auto codes = codes_of(from);
  for (uint8_t& code : codes) code += 7;
  for (size_t first = 0; first < codes.size(); first += 32, to++)
    to->d = from.d, split_into_nibbles(&codes[first], to->qs);
}

void convert(const BlockNVFP4& from, BlockFP4* to) { convert_nvfp4(from, 1, to); }

template <class From, class To>
MatrixSource converted_as(const MatrixSource& source) {
  const auto read = [source](int first_row, int count, std::byte* out) {
    std::vector<From> blocks(static_cast<size_t>(count) * source.columns / From::kInfo.block_values);
    source.read(first_row, count, reinterpret_cast<std::byte*>(blocks.data()));
    for (const From& block : blocks) {
      std::array<To, From::kInfo.block_values / To::kInfo.block_values> made{};
      convert(block, made.data());
      std::memcpy(out, made.data(), sizeof made);
      out += sizeof made;
    }
  };
  return {To::kInfo.type, source.rows, source.columns, read, source.drop_cache};
}

}  // namespace

void convert_nvfp4(const BlockNVFP4& from, float factor, BlockFP4* to) {
  const auto codes = codes_of(from);
  for (int h = 0; h < 4; h++) to[h / 2].d[h % 2] = float_to_half(from.scale(h) * factor);
  for (int s = 0; s < 2; s++) split_into_nibbles(&codes[32 * s], to[s].qs);
}

MatrixSource converted(const MatrixSource& source, WeightType type) {
  if (type == source.type) return source;
  if (type != stored_with_tables(source.type)) throw std::logic_error("there is no such conversion of weights");
  MatrixSource result{};
  with_block(source.type, [&]<class From>(From /*block*/) {
    constexpr WeightType kTo = stored_with_tables(From::kInfo.type);
    if constexpr (kTo != From::kInfo.type) result = converted_as<From, BlockOf<kTo>>(source);
  });
  return result;
}

}  // namespace rekindle
