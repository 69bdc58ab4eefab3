// Vector types of kLanes lanes, and what the compiler can do with them on any instruction set.
#pragma once

using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));
using Reals = float __attribute__((vector_size(4 * kLanes)));

// The level that a line is prefetched into.
enum class Cache : bool { kFirst, kSecond };

template <class Vector>
SIMD_INLINE Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
SIMD_INLINE void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// For the ragged end of a row: lanes past `count` read as zero and are not written.
SIMD_INLINE Reals load_up_to(const float* from, int count) {
  if (count >= kLanes) return load<Reals>(from);
  Reals vector{};
  for (int i = 0; i < count; i++) vector[i] = from[i];
  return vector;
}

SIMD_INLINE void store_up_to(float* to, int count, Reals vector) {
  if (count >= kLanes) return store(to, vector);
  for (int i = 0; i < count; i++) to[i] = vector[i];
}

SIMD_INLINE Reals splat(float value) { return value - Reals{}; }
SIMD_INLINE Ints splat_word(const void* from) { return load<int32_t>(from) + Ints{}; }
SIMD_INLINE Reals to_reals(Ints values) { return __builtin_convertvector(values, Reals); }
SIMD_INLINE Ints shift_right(Ints values, int bits) { return (Ints)((Words)values >> bits); }
SIMD_INLINE Ints shift_left(Ints values, int bits) { return (Ints)((Words)values << bits); }

template <class Vector>
SIMD_INLINE Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

// Adding it to a float leaves the nearest integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;
SIMD_INLINE Ints nearest_ints(Reals values) { return (Ints)((Words)(values + kRounder) - (Words)splat(kRounder)); }
