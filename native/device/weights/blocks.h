// One struct for each weight type: its name, how many values a block holds, and the block as ggml's files store it.
// `code(i)` is the stored number of weight i, and `value(i)` what it stands for.
#pragma once
#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "device/half.h"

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
  IQ4_XS,
  Q2_K,
  Q3_K,
  IQ3_S,
  IQ3_XXS,
  IQ2_S,
  IQ2_XS,
  IQ2_XXS,
  IQ1_S,
  IQ1_M,
  TQ1_0,
  TQ2_0,
  Q2_0,
  Q1_0,
  NVFP4,
  // No device gets this type. It is read as floats.
  F8_E4M3,
  // No file has these types. They are what weights/convert.h makes of others.
  IQ3_S_TABLE,
  IQ3_XXS_TABLE,
  IQ2_TABLE,
  IQ1_TABLE,
  FP4
};

struct WeightTypeInfo {
  WeightType type;
  std::string_view name;
  int block_values;
  int block_bytes = 0;  // the size of the struct, which kWeightTypes fills in
};

inline constexpr std::array<int8_t, 16> kIq4Values{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};
// E2M1 numbers, doubled.
inline constexpr std::array<int8_t, 16> kMxfp4Values{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Weight i of 32 lies in nibble i / 16 of byte i % 16.
inline int split_nibble(const uint8_t* bytes, int i) { return bytes[i % 16] >> (i / 16 * 4) & 15; }
inline int fifth_bit(const uint8_t* bits, int i) { return (bits[i / 8] >> i % 8 & 1) << 4; }

struct BlockQ8_0 {
  static constexpr WeightTypeInfo kInfo{WeightType::Q8_0, "Q8_0", 32};
  uint16_t d;
  int8_t qs[32];
  [[nodiscard]] int code(int i) const { return qs[i]; }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i)); }
};

struct BlockQ4_0 {
  static constexpr WeightTypeInfo kInfo{WeightType::Q4_0, "Q4_0", 32};
  uint16_t d;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i) - 8); }
};

struct BlockQ4_1 {
  static constexpr WeightTypeInfo kInfo{WeightType::Q4_1, "Q4_1", 32};
  uint16_t d, m;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i)) + half_to_float(m); }
};

struct BlockQ5_0 {
  static constexpr WeightTypeInfo kInfo{WeightType::Q5_0, "Q5_0", 32};
  uint16_t d;
  uint8_t qh[4], qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i) | fifth_bit(qh, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i) - 16); }
};

struct BlockQ5_1 {
  static constexpr WeightTypeInfo kInfo{WeightType::Q5_1, "Q5_1", 32};
  uint16_t d, m;
  uint8_t qh[4], qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i) | fifth_bit(qh, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(code(i)) + half_to_float(m); }
};

struct BlockIQ4_NL {
  static constexpr WeightTypeInfo kInfo{WeightType::IQ4_NL, "IQ4_NL", 32};
  uint16_t d;
  uint8_t qs[16];
  [[nodiscard]] int code(int i) const { return split_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return half_to_float(d) * static_cast<float>(kIq4Values[code(i)]); }
};

struct BlockMXFP4 {
  static constexpr WeightTypeInfo kInfo{WeightType::MXFP4, "MXFP4", 32};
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
  static constexpr WeightTypeInfo kInfo{WeightType::Q4_K, "Q4_K", 256};
  KHeader header;
  uint8_t qs[128];
  [[nodiscard]] int code(int i) const { return k_nibble(qs, i); }
  [[nodiscard]] float value(int i) const { return header.value(i / 32, code(i)); }
};

struct BlockQ5_K {
  static constexpr WeightTypeInfo kInfo{WeightType::Q5_K, "Q5_K", 256};
  KHeader header;
  uint8_t qh[32], qs[128];
  [[nodiscard]] int code(int i) const { return k_nibble(qs, i) | (qh[i % 32] >> i / 32 & 1) << 4; }
  [[nodiscard]] float value(int i) const { return header.value(i / 32, code(i)); }
};

struct BlockQ6_K {
  static constexpr WeightTypeInfo kInfo{WeightType::Q6_K, "Q6_K", 256};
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
  static constexpr WeightTypeInfo kInfo{WeightType::IQ4_XS, "IQ4_XS", 256};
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
  static constexpr WeightTypeInfo kInfo{WeightType::F32, "F32", 1};
  float number;
  [[nodiscard]] float value(int /*i*/) const { return number; }
};
struct BlockF16 {
  static constexpr WeightTypeInfo kInfo{WeightType::F16, "F16", 1};
  uint16_t bits;
  [[nodiscard]] float value(int /*i*/) const { return half_to_float(bits); }
};
struct BlockBF16 {
  static constexpr WeightTypeInfo kInfo{WeightType::BF16, "BF16", 1};
  uint16_t bits;
  [[nodiscard]] float value(int /*i*/) const { return bfloat_to_float(bits); }
};

}  // namespace rekindle
