// From packed codes and scales to numbers. Products and look-ups share these.
#pragma once
#include "device/cuda/kernels/instructions.h"
#include "device/cuda/kernels/tiles.h"

namespace rekindle::cuda {

template <int N>
DEVICE_INLINE void unpack_words(uint32_t (&words)[N], int at, uint4 v) {
  words[at] = v.x, words[at + 1] = v.y, words[at + 2] = v.z, words[at + 3] = v.w;
}

// Four values of row g and the same four of row g + 8, a byte each.
struct RowWords {
  uint32_t upper, lower;
};

// One lane's share of a tile's codes.
template <class Codes>
struct LaneCodes;

template <>
struct LaneCodes<Codes4> {
  uint32_t words[16];

  DEVICE_INLINE void load(const Codes4& codes, int lane) {
#pragma unroll
    for (int i = 0; i < 4; i++) unpack_words(words, 4 * i, load_streaming(&codes.words[i][lane]));
  }
  DEVICE_INLINE RowWords at(int j) const { return {words[j] & 0x0f0f0f0f, words[j] >> 4 & 0x0f0f0f0f}; }
};

template <>
struct LaneCodes<Codes5> {
  LaneCodes<Codes4> low;
  uint32_t fifth[4];

  DEVICE_INLINE void load(const Codes5& codes, int lane) {
    low.load(codes.low, lane);
    unpack_words(fifth, 0, load_streaming(&codes.fifth[lane]));
  }
  DEVICE_INLINE RowWords at(int j) const {
    const RowWords nibbles = low.at(j);
    return {nibbles.upper | (fifth[j / 4] << (4 - j % 4) & 0x10101010),
            nibbles.lower | (fifth[j / 4] >> j % 4 & 0x10101010)};
  }
};

template <>
struct LaneCodes<Codes8> {
  uint32_t words[32];

  DEVICE_INLINE void load(const Codes8& codes, int lane) {
#pragma unroll
    for (int i = 0; i < 8; i++) unpack_words(words, 4 * i, load_streaming(&codes.words[i][lane]));
  }
  DEVICE_INLINE RowWords at(int j) const { return {words[j], words[16 + j]}; }
};

// The signed bytes that the eight nibbles of a word stand for.
template <WeightType kType>
DEVICE_INLINE RowWords look_up(uint32_t nibbles) {
  constexpr uint4 kTable = kType == WeightType::MXFP4 || kType == WeightType::FP4
                               ? uint4{0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc}
                               : uint4{0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535};
  // A permutation picks among 8 bytes, so each nibble's top bit then chooses between two of them.
  const uint32_t within = nibbles & 0x77777777, between = 0x32103210 | (nibbles >> 1 & 0x44444444);
  uint32_t pairs[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const uint32_t low = __byte_perm(kTable.x, kTable.y, within >> 16 * i);
    const uint32_t high = __byte_perm(kTable.z, kTable.w, within >> 16 * i);
    pairs[i] = __byte_perm(low, high, between >> 16 * i);
  }
  return {__byte_perm(pairs[0], pairs[1], 0x6420), __byte_perm(pairs[0], pairs[1], 0x7531)};
}

// The 6-bit scales and minimums of a Q4_K or Q5_K header, a byte each, for the first or last four sub-blocks.
DEVICE_INLINE uint32_t k_scales(uint4 header, bool last) {
  return last ? (header.w & 0x0f0f0f0f) | (header.y >> 2 & 0x30303030) : header.y & 0x3f3f3f3f;
}
DEVICE_INLINE uint32_t k_minimums(uint4 header, bool last) {
  return last ? (header.w >> 4 & 0x0f0f0f0f) | (header.z >> 2 & 0x30303030) : header.z & 0x3f3f3f3f;
}

// Signed bytes of 4 * code for the first or second 16 of the 32 values that three words of a Q6KTile hold.
DEVICE_INLINE RowWords q6k_operands(uint32_t a, uint32_t b, uint32_t c, bool second) {
  constexpr uint32_t kTop = 0xfcfcfcfc;
  if (!second) return {a & kTop, b & kTop};
  return {c & kTop, (a << 6 & 0xc0c0c0c0) | (b << 4 & 0x30303030) | (c << 2 & 0x0c0c0c0c)};
}

DEVICE_INLINE int iq4xs_scale(uint2 header, int s) {
  return static_cast<int>((header.y >> 4 * s & 15) | (header.x >> (16 + 2 * s) & 3) << 4) - 32;
}

// Scale s of a FineTile's row: an f16, or the power of two 2^(e - 128), which is subnormal for e < 2.
DEVICE_INLINE float fine_scale(uint4 halves, int s) {
  const uint32_t word = s < 4 ? (s < 2 ? halves.x : halves.y) : (s < 6 ? halves.z : halves.w);
  return from_half(word >> s % 2 * 16 & 0xffff);
}
DEVICE_INLINE float fine_scale(uint2 exponents, int s) {
  const uint32_t e = (s < 4 ? exponents.x : exponents.y) >> s % 4 * 8 & 255;
  return __uint_as_float(e < 2 ? 0x00200000U << e : (e - 1) << 23);
}

}  // namespace rekindle::cuda
