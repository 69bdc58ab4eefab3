// ggml's blocks as files store them. `code(i)` is the stored number of weight i, and `value(i)` what it stands for.
#pragma once
#include <array>
#include <bit>
#include <cstdint>
#include <stdexcept>

#include "device/half.h"
#include "device/weights/weight_type.h"

namespace rekindle {

inline constexpr std::array<int8_t, 16> kIq4Values{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};
// E2M1 numbers, doubled.
inline constexpr std::array<int8_t, 16> kMxfp4Values{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Weight i of 32 lies in nibble i / 16 of byte i % 16.
inline int split_nibble(const uint8_t* bytes, int i) { return bytes[i % 16] >> (i / 16 * 4) & 15; }
inline int fifth_bit(const uint8_t* bits, int i) { return (bits[i / 8] >> i % 8 & 1) << 4; }

struct BlockQ8_0 {
  uint16_t d;
  int8_t qs[32];
  [[nodiscard]] int code(int i) const { return qs[i]; }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i)); }
};

struct BlockQ4_0 {
  uint16_t d;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i) - 8); }
};

struct BlockQ4_1 {
  uint16_t d, m;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i)) + half_to_float(m); }
};

struct BlockQ5_0 {
  uint16_t d;
  uint8_t qh[4], qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i) | fifth_bit(qh, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i) - 16); }
};

struct BlockQ5_1 {
  uint16_t d, m;
  uint8_t qh[4], qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i) | fifth_bit(qh, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i)) + half_to_float(m); }
};

struct BlockIQ4_NL {
  uint16_t d;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(kIq4Values[code(i)]); }
};

struct BlockMXFP4 {
  uint8_t e;
  uint8_t qs[16];
  // 2^(e - 128), which is subnormal for e < 2.
  [[nodiscard]] float scale() const { return std::bit_cast<float>(e < 2 ? 0x200000U << e : (e - 1U) << 23); }
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return scale() * static_cast<float>(kMxfp4Values[code(i)]); }
};

// How Q4_K and Q5_K start: a 6-bit scale and minimum for each sub-block s of 32 weights.
struct KHeader {
  uint16_t d, dmin;
  uint8_t scales[12];
  [[nodiscard]] int scale(int s) const {
    return s < 4 ? scales[s] & 63 : (scales[s + 4] & 15) | scales[s - 4] >> 6 << 4;
  }
  [[nodiscard]] int minimum(int s) const {
    return s < 4 ? scales[s + 4] & 63 : scales[s + 4] >> 4 | scales[s] >> 6 << 4;
  }
  [[nodiscard]] float value(int s, int code) const {
    return half_to_float(d) * static_cast<float>(scale(s) * code) -
           half_to_float(dmin) * static_cast<float>(minimum(s));
  }
};

inline int k_nibble(const uint8_t* bytes, int i) { return bytes[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15; }

struct BlockQ4_K {
  KHeader header;
  uint8_t qs[128];
  [[nodiscard]] int code(int i) const { return k_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return header.value(i / 32, code(i)); }
};

struct BlockQ5_K {
  KHeader header;
  uint8_t qh[32], qs[128];
  [[nodiscard]] int code(int i) const { return k_nibble(qs, i) | (qh[i % 32] >> i / 32 & 1) << 4; }
  [[nodiscard]] float value(int i) const { return header.value(i / 32, code(i)); }
};

struct BlockQ6_K {
  uint8_t ql[128], qh[64];
  int8_t scales[16];
  uint16_t d;
  [[nodiscard]] int code(int i) const {
    const int half = i / 128, quarter = i / 32 % 4, at = i % 32;
    const int low = ql[64 * half + quarter % 2 * 32 + at] >> (quarter / 2 * 4) & 15;
    return low | (qh[32 * half + at] >> 2 * quarter & 3) << 4;
  }
  [[nodiscard]] float value(int i) const {
    const int scaled = scales[i / 16] * (code(i) - 32);
    return half_to_float(d) * static_cast<float>(scaled);
  }
};

struct BlockIQ4_XS {
  uint16_t d, scales_h;
  uint8_t scales_l[4], qs[128];
  [[nodiscard]] int scale(int s) const {
    return ((scales_l[s / 2] >> (s % 2 * 4) & 15) | (scales_h >> 2 * s & 3) << 4) - 32;
  }
  [[nodiscard]] int code(int i) const { return split_nibble(&qs[i / 32 * 16], i % 32); }
  [[nodiscard]] float value(int i) const {
    return half_to_float(d) * static_cast<float>(scale(i / 32) * kIq4Values[code(i)]);
  }
};

struct BlockF32 {
  float number;
  [[nodiscard]] float value(int /*i*/) const { return number; }
};
struct BlockF16 {
  uint16_t bits;
  [[nodiscard]] float value(int /*i*/) const { return half_to_float(bits); }
};
struct BlockBF16 {
  uint16_t bits;
  [[nodiscard]] float value(int /*i*/) const { return bfloat_to_float(bits); }
};

// Calls `visit` with an empty block of the type.
template <class Visit>
decltype(auto) with_block(WeightType type, Visit&& visit) {
  // clang-format off
  switch (type) {
    case WeightType::F32: return visit(BlockF32{});
    case WeightType::F16: return visit(BlockF16{});
    case WeightType::BF16: return visit(BlockBF16{});
    case WeightType::Q8_0: return visit(BlockQ8_0{});
    case WeightType::Q4_0: return visit(BlockQ4_0{});
    case WeightType::Q4_1: return visit(BlockQ4_1{});
    case WeightType::Q5_0: return visit(BlockQ5_0{});
    case WeightType::Q5_1: return visit(BlockQ5_1{});
    case WeightType::IQ4_NL: return visit(BlockIQ4_NL{});
    case WeightType::MXFP4: return visit(BlockMXFP4{});
    case WeightType::Q4_K: return visit(BlockQ4_K{});
    case WeightType::Q5_K: return visit(BlockQ5_K{});
    case WeightType::Q6_K: return visit(BlockQ6_K{});
    case WeightType::IQ4_XS: return visit(BlockIQ4_XS{});
  }
  // clang-format on
  throw std::invalid_argument("unknown weight type");
}

}  // namespace rekindle
