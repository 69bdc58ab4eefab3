// Turns floats into the input of the next product. A warp holds one block of 256 values, 8 to a lane.
#pragma once
#include "device/cuda/kernels/instructions.h"
#include "device/cuda/kernels/shared_arithmetic.h"
#include "device/cuda/kernels/tiles.h"

namespace rekindle::cuda {

DEVICE_INLINE float warp_sum(float value) {
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

DEVICE_INLINE void load8(float (&v)[8], const float* from) {
  const float4 a = reinterpret_cast<const float4*>(from)[0], b = reinterpret_cast<const float4*>(from)[1];
  v[0] = a.x, v[1] = a.y, v[2] = a.z, v[3] = a.w, v[4] = b.x, v[5] = b.y, v[6] = b.z, v[7] = b.w;
}

// The largest magnitude among kLanes neighbours. Bits are compared because fmaxf would drop a NaN, which must reach
// the scale and from there the logits, where it is noticed.
template <int kLanes>
DEVICE_INLINE float shared_peak(const float (&v)[8]) {
  uint32_t peak = 0;
#pragma unroll
  for (const float value : v) peak = max(peak, __float_as_uint(value) & 0x7fffffffU);
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2) peak = max(peak, shuffle_xor(peak, mask));
  return __uint_as_float(peak);
}

// Returns the sum of this lane's codes.
DEVICE_INLINE int store_codes(const float (&v)[8], float peak, uint4 (&codes)[4][32], int g) {
  const int lane = threadIdx.x % 32;
  const float inverse = inverse_of_peak(peak);
  int sum = 0;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int code = __float2int_rn(v[4 * half + i] * inverse);
      sum += code, word |= static_cast<uint32_t>(code & 255) << 8 * i;
    }
    reinterpret_cast<uint32_t*>(&codes[lane / 8][4 * g + lane % 2 * 2 + half])[lane / 2 % 4] = word;
  }
  return sum;
}

DEVICE_INLINE void store_tile(const float (&v)[8], CoarseInput& tile, int g) {
  const int lane = threadIdx.x % 32;
  const float peak = shared_peak<32>(v);
  int sum = store_codes(v, peak, tile.codes, g);
  sum += shuffle_xor(sum, 1), sum += shuffle_xor(sum, 2);
  auto* sums = reinterpret_cast<int8_t*>(&tile.sums[4 * g]);
  if (lane % 4 < 2) sums[lane % 4 * 8 + lane / 4] = static_cast<int8_t>(lane % 4 ? sum >> 6 : sum & 63);
  if (lane == 0) tile.scale[g] = peak / 127;
}

DEVICE_INLINE void store_tile(const float (&v)[8], FineInput& tile, int g) {
  const int lane = threadIdx.x % 32;
  const float peak = shared_peak<4>(v);
  store_codes(v, peak, tile.codes, g);
  if (lane % 4 == 0) tile.scales[lane / 4][g] = peak / 127;
}

DEVICE_INLINE void store_tile(const float (&v)[8], HalfInput& tile, int g) {
  const int lane = threadIdx.x % 16;
  // The peak lands between 2^14 and 2^15. The floor keeps the inverse finite.
  const float scale = fmaxf(__uint_as_float(__float_as_uint(shared_peak<16>(v)) & 0x7f800000), 0x1p-100F) * 0x1p-14F;
  const float inverse = 1 / scale;
  const auto pair = [&](int i) { return pack_halves(v[i] * inverse, v[i + 1] * inverse); };
  tile.values[lane / 4][4 * g + lane % 4] = {pair(0), pair(2), pair(4), pair(6)};
  if (lane == 0) tile.scale[g] = scale;
}

// All 32 lanes call it, with zeros past the row's end.
DEVICE_INLINE void store_block(const float (&v)[8], const OperandView& operand, int token, int block) {
  const int at = token / kTileTokens * operand.blocks + block, g = token % kTileTokens;
  if (operand.coarse) store_tile(v, operand.coarse[at], g);
  if (operand.fine) store_tile(v, operand.fine[at], g);
  if (operand.half) store_tile(v, operand.half[2 * at + threadIdx.x % 32 / 16], g);
}

}  // namespace rekindle::cuda
