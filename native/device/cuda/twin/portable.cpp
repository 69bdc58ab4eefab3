// The twin's kernels for any CPU, a lane at a time. They are too slow to serve, but show what the others must compute.
#include "device/cuda/twin/prelude.h"
#include "device/half.h"

// Inlined and unrolled, these loops would take minutes to compile.
#undef SIMD_INLINE
#define SIMD_INLINE inline
#undef UNROLLED
#define UNROLLED REKINDLE_PRAGMA(GCC unroll 1)

namespace rekindle::cuda::portable {

inline constexpr int kLanes = kTileRows;
inline constexpr bool kHasByteDot = true;
// How many of the card's lanes t a vector of codes holds at once.
inline constexpr int kCardLanes = 1;
#include "device/cpu/simd/vectors.h"

template <class Vector = Ints, class Lane>
__attribute__((noinline)) Vector each_lane(const Lane& lane) {
  Vector vector{};
  UNROLLED for (size_t i = 0; i < sizeof vector / sizeof vector[0]; i++) vector[i] = lane(static_cast<int>(i));
  return vector;
}

inline constexpr int kStreams = 1;
inline constexpr Cache kPrefetchCache = Cache::kFirst;
template <Cache kCache>
void prefetch_line(const std::byte* /*line*/) {}

Reals fma(Reals a, Reals b, Reals c) {
  return each_lane<Reals>([&](int row) { return std::fma(a[row], b[row], c[row]); });
}

Ints look_up(const uint8_t* table, Ints indices) {
  return (Ints)each_lane<Bytes>([&](int i) { return table[((Bytes)indices)[i]]; });
}

Ints add_short_dot(Ints sums, Ints a, Ints b) {
  const auto x = (Shorts)a, y = (Shorts)b;
  return sums + each_lane([&](int row) { return x[2 * row] * y[2 * row] + x[2 * row + 1] * y[2 * row + 1]; });
}

// A lane for each row: `upper` has the card's rows g, and `lower` its rows g + 8. `lane` is one of kCardLanes.
Ints rows_of_part(int /*part*/, int /*lane*/, Ints upper, Ints lower) {
  return each_lane([&](int row) { return row < 8 ? upper[row] : lower[row]; });
}

// Word g for row g, laid out as by `words_of_lanes`.
Ints eight_words(const uint32_t* words) {
  return each_lane([&](int row) { return static_cast<int32_t>(words[row % 8]); });
}

// The f16 in the top of each word.
Reals high_halves(Ints words) {
  return each_lane<Reals>([&](int row) { return half_to_float(static_cast<uint16_t>(words[row] >> 16)); });
}

int32_t word_at(const void* words, int index) {
  return load<int32_t>(static_cast<const std::byte*>(words) + 4 * index);
}

// Word k of the card's lane 4g + t, for each g, in whatever order `rows_of_part` reads.
void words_of_lanes(const uint4 (&lanes)[32], int t, Ints (&words)[4]) {
  UNROLLED for (int k = 0; k < 4; k++) words[k] =
      each_lane([&](int row) { return word_at(lanes + row % 8 * 4 + t, k); });
}

// Word k of what the tile has for each row.
template <class Row, int kWords>
void words_of_rows(const Row* rows, int /*part*/, Ints (&words)[kWords]) {
  UNROLLED for (int k = 0; k < kWords; k++) words[k] = each_lane([&](int row) { return word_at(rows + row, k); });
}

// For each row, the exact sum of the products of kWords words of codes with as many of inputs. `word` counts them.
template <int kLargest, int kWords>
struct Dot {
  Ints sum;

  __attribute__((noinline)) void add(int /*word*/, Ints codes, const int8_t (&inputs)[4]) {
    UNROLLED for (int i = 0; i < 4; i++) sum += (codes >> 8 * i & 255) * inputs[i];
  }
};

#include "device/cuda/twin/strips.h"
}  // namespace rekindle::cuda::portable

const rekindle::cuda::TwinKernels rekindle::cuda::kPortableTwin{"portable", false, portable::multiply_for,
                                                                portable::glu_of_row};
