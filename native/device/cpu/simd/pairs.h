// Winograd's inner product: (w0 + x1)(w1 + x0) is w0 x0 + w1 x1, plus a term of the weights alone and one of the inputs
// alone. Two additions then replace a multiplication, which pays on cores whose adders would otherwise stand idle.
// All of it is in integers, so the bits are those of the plain products.
#pragma once
#include "device/cpu/simd/small_formats.h"

// In a sub-block, value i goes with value i + 16. The first factor must be an unsigned byte, and the second a signed
// one.
inline constexpr int kFirstShift = kPairedInputPeak, kSecondShift = -8;

SIMD_INLINE Ints add_bytes(Ints a, Ints b) { return (Ints)((Bytes)a + (Bytes)b); }
SIMD_INLINE Ints shift_codes(Ints codes, int shift) { return (Ints)((Bytes)codes + static_cast<uint8_t>(shift)); }

// What a sub-block's pairs add to its dot product, of the terms that hold no weight.
SIMD_INLINE int input_term(const int8_t* codes) {
  Ints terms{};
  UNROLLED for (int i = 0; i < 16; i += kLanes) {
    const Ints first = load_codes(codes + i), second = load_codes(codes + 16 + i);
    terms += (second + kFirstShift) * first + second * kSecondShift;
  }
  return sum_of_lanes(terms);
}
