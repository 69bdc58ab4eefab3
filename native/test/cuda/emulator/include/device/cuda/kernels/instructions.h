// The back end's instructions.h and CUDA's built-in functions, for the CPU.
#pragma once
#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "device/half.h"
#include "test/cuda/emulator/block.h"
#include "test/cuda/emulator/collectives.h"

#define DEVICE_INLINE inline

namespace rekindle::cuda {

using std::max, std::min;

// NOLINTBEGIN: the names are CUDA's.
inline void __syncthreads(int line = __builtin_LINE()) { emulator::meet_block(line); }
inline int __syncthreads_count(bool holds, int line = __builtin_LINE()) {
  return emulator::count_in_block(holds, line);
}
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline int __float2int_rn(float value) {
  return std::isnan(value) ? 0 : static_cast<int>(std::clamp<double>(std::rint(value), INT32_MIN, INT32_MAX));
}
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = static_cast<uint64_t>(high) << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; i++) picked |= static_cast<uint32_t>(bytes >> (selectors >> 4 * i & 7) * 8 & 255) << 8 * i;
  return picked;
}
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int atomicAdd(int* counter, int step) { return std::exchange(*counter, *counter + step); }
// NOLINTEND

inline void mma_u8_k32(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
  emulator::multiply(emulator::product_u8, c, a0, a1, a2, a3, b0, b1);
}
inline void mma_s8_k32(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
  emulator::multiply(emulator::product_s8, c, a0, a1, a2, a3, b0, b1);
}
// The first half of the longer product.
inline void mma_s8_k16(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b0) { mma_s8_k32(c, a0, a1, 0, 0, b0, 0); }
inline void mma_f16_k16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
  emulator::multiply(emulator::product_f16, c, a0, a1, a2, a3, b0, b1);
}

template <class T>
T shuffle_xor(T value, int mask) {
  emulator::shuffle(&value, sizeof value, mask);
  return value;
}

inline float from_half(uint16_t bits) { return half_to_float(bits); }
inline uint16_t to_half(float value) { return float_to_half(value); }
inline uint32_t pack_halves(float low, float high) { return to_half(low) | static_cast<uint32_t>(to_half(high)) << 16; }
inline uint32_t subtract_halves(uint32_t a, uint32_t b) {
  return pack_halves(from_half(a) - from_half(b), from_half(a >> 16) - from_half(b >> 16));
}
inline uint32_t multiply_halves(uint32_t a, uint32_t b) {
  return pack_halves(from_half(a) * from_half(b), from_half(a >> 16) * from_half(b >> 16));
}

inline uint4 load_streaming(const uint4* address) {
  const auto* first = reinterpret_cast<const std::byte*>(address);
  if (first < emulator::open_start || first >= emulator::open_end) emulator::read_over_bus(address, sizeof *address);
  return *address;
}
inline uint32_t load_cached(const uint32_t* address) { return *address; }
template <class T>
void copy_async(T* to, const T* from) {
  static_assert(alignof(T) == sizeof(T) && (sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16));
  emulator::start_copy({to, from, sizeof(T)});
}
inline void wait_for_copies() { emulator::land_copies(); }
inline uint4* dynamic_shared_memory() { return static_cast<uint4*>(emulator::dynamic_shared()); }
inline void let_next_kernel_start() {}
inline void wait_for_previous_kernel() { emulator::meet_previous_kernel(); }

}  // namespace rekindle::cuda
