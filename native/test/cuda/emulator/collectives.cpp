#include "test/cuda/emulator/collectives.h"

#include <bit>
#include <cstring>

#include "device/half.h"
#include "test/cuda/emulator/card.h"

namespace rekindle::emulator {
namespace {

// Lane 4g + t holds row g + 8 * (r % 2) in a[r], and column g in b[r]. Along k, a register is the t-th word of the
// first half (a[0], a[1], b[0]) or of the second (a[2], a[3], b[1]).
struct Operands {
  uint32_t rows[16][8], columns[8][8];

  explicit Operands(const LaneSlot (&lanes)[32]) {
    for (int lane = 0; lane < 32; lane++) {
      for (int r = 0; r < 4; r++) rows[lane / 4 + r % 2 * 8][r / 2 * 4 + lane % 4] = lanes[lane].a[r];
      for (int r = 0; r < 2; r++) columns[lane / 4][r * 4 + lane % 4] = lanes[lane].b[r];
    }
  }
};

uint32_t& result(LaneSlot (&lanes)[32], int row, int column) {
  return lanes[row % 8 * 4 + column / 2].c[row / 8 * 2 + column % 2];
}

template <class Byte>
void byte_product(LaneSlot (&lanes)[32]) {
  const Operands operands(lanes);
  const int error = card().product_error + (is_overlapped() ? card().overlap_error : 0);
  int16_t a[16 * 32], b[8 * 32];
  for (int i = 0; i < 16 * 32; i++)
    a[i] = reinterpret_cast<const Byte*>(operands.rows)[i];  // NOLINT(*-signed-char-misuse)
  for (int i = 0; i < 8 * 32; i++)
    b[i] = reinterpret_cast<const int8_t*>(operands.columns)[i];  // NOLINT(*-signed-char-misuse)
  for (int row = 0; row < 16; row++) {
    for (int column = 0; column < 8; column++) {
      int sum = error;
#pragma GCC unroll 1
      for (int k = 0; k < 32; k++) sum += a[32 * row + k] * b[32 * column + k];
      result(lanes, row, column) += sum;
    }
  }
}

float half_at(const uint32_t (&words)[8], int k) { return half_to_float(words[k / 2] >> k % 2 * 16 & 0xffff); }

void exchange(LaneSlot (&lanes)[32]) {
  for (unsigned lane = 0; lane < 32; lane++) std::memcpy(lanes[lane].c, lanes[lane ^ lanes[lane].b[0]].a, 8);
}

}  // namespace

void product_u8(LaneSlot (&lanes)[32]) { byte_product<uint8_t>(lanes); }
void product_s8(LaneSlot (&lanes)[32]) { byte_product<int8_t>(lanes); }

// A card adds these in an order and with a rounding of its own, so it agrees only to rounding.
void product_f16(LaneSlot (&lanes)[32]) {
  const Operands operands(lanes);
  float b[16][8];
  for (int i = 0; i < 16 * 8; i++) b[i / 8][i % 8] = half_at(operands.columns[i % 8], i / 8);
  for (int row = 0; row < 16; row++) {
    float sums[8];
    for (int column = 0; column < 8; column++) sums[column] = std::bit_cast<float>(result(lanes, row, column));
    for (int k = 0; k < 16; k++) {
      const float a = half_at(operands.rows[row], k);
#pragma GCC unroll 1
      for (int column = 0; column < 8; column++) sums[column] += a * b[k][column];
    }
    for (int column = 0; column < 8; column++) result(lanes, row, column) = std::bit_cast<uint32_t>(sums[column]);
  }
}

void multiply(Collective product, void* c, uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
              uint32_t b1) {
  LaneSlot& slot = own_slot();
  slot = {{a0, a1, a2, a3}, {b0, b1}, {}};
  std::memcpy(slot.c, c, sizeof slot.c);
  meet_warp(product);
  std::memcpy(c, slot.c, sizeof slot.c);
}

void shuffle(void* value, size_t bytes, int mask) {
  LaneSlot& slot = own_slot();
  bytes == 4 ? std::memcpy(slot.a, value, 4) : std::memcpy(slot.a, value, 8);
  slot.b[0] = mask;
  meet_warp(exchange);
  bytes == 4 ? std::memcpy(value, slot.c, 4) : std::memcpy(value, slot.c, 8);
}

}  // namespace rekindle::emulator
