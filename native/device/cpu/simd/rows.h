// Operations along one row of floats.
#pragma once

template <int kDistance = kLanes / 2, class Vector>
SIMD_INLINE auto sum_of_lanes(Vector values) {
  values += (Vector)swap_lanes<kDistance>((Reals)values);
  if constexpr (kDistance > 1) {
    return sum_of_lanes<kDistance / 2>(values);
  } else {
    return values[0];
  }
}

template <int kDistance = kLanes / 2, class Vector>
SIMD_INLINE auto largest_lane(Vector values) {
  values = larger(values, (Vector)swap_lanes<kDistance>((Reals)values));
  if constexpr (kDistance > 1) {
    return largest_lane<kDistance / 2>(values);
  } else {
    return values[0];
  }
}

// For x up to 126. Below -100 it is exactly 0, which keeps slow subnormal numbers out of what follows.
SIMD_INLINE Reals power_of_two(Reals x) {
  const Ints vanishes = x < -100;
  const Reals rounded = x + kRounder;
  const Reals fraction = x - (rounded - kRounder);
  Reals power = splat(0.00015353F);
  UNROLLED for (const float term : {0.00133989F, 0.00961844F, 0.05550332F, 0.24022648F, 0.69314718F, 1.F}) {
    power = fma(power, fraction, splat(term));
  }
  return (Reals)((Ints)((Words)power + ((Words)rounded << 23)) & ~vanishes);
}

inline void normalize(const float* values, const float* gain, int count, float epsilon, float* out) {
  Reals squares{};
  for (int i = 0; i < count; i += kLanes) {
    const Reals x = load_up_to(values + i, count - i);
    squares = fma(x, x, squares);
  }
  const float scale = 1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(count) + epsilon);
  for (int i = 0; i < count; i += kLanes) {
    store_up_to(out + i, count - i, load_up_to(values + i, count - i) * scale * load_up_to(gain + i, count - i));
  }
}

template <Activation kActivation>
void glu(const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const Reals x = load_up_to(gate + i, count - i);
    const Reals inside = kActivation == Activation::kGelu ? x * (kGeluLinear + kGeluCubic * x * x) : x;
    const Reals exponent = -larger(inside * 1.44269504F, splat(-100));
    store_up_to(out + i, count - i, x / (1 + power_of_two(exponent)) * load_up_to(up + i, count - i));
  }
}

inline void blend(float* totals, float keep, const float* sums, float take, int count) {
  for (int i = 0; i < count; i += kLanes)
    store(totals + i, load<Reals>(totals + i) * keep + load<Reals>(sums + i) * take);
}

inline void to_halves(const float* values, int count, uint16_t* out) {
  for (int i = 0; i < count; i += kLanes) store_halves(out + i, load<Reals>(values + i));
}

// Magnitudes are compared as integers, so that a NaN is not lost.
SIMD_INLINE float largest_magnitude(const float* values, int count) {
  Ints peaks{};
  for (int i = 0; i < count; i += kLanes) peaks = larger(peaks, load<Ints>(values + i) & 0x7fffffff);
  return std::bit_cast<float>(largest_lane(peaks));
}

inline void to_bytes(const float* values, int count, int8_t* codes, uint16_t* scales) {
  for (int first = 0; first < count; first += 32) {
    uint16_t rounded[kLanes];
    store_halves(rounded, splat(largest_magnitude(values + first, 32) / 127));
    *scales++ = rounded[0];
    const Reals scale = load_halves(rounded);
    for (int i = first; i < first + 32; i += kLanes) {
      // A scale near zero has few bits, and may have been rounded far down.
      const Ints nearest = larger(nearest_ints(load<Reals>(values + i) / scale), Ints{} - 127);
      store_codes(codes + i, nearest & (scale > 0) & (scale < INFINITY));
    }
  }
}

SIMD_INLINE void turn(float& first, float& second, float cosine, float sine) {
  const float x = first, y = second;
  first = x * cosine - y * sine;
  second = x * sine + y * cosine;
}

inline void rotate(float* __restrict head, const float* __restrict angles, int pairs, bool adjacent) {
  const float *cosines = angles, *sines = angles + pairs;
  if (adjacent) {
    for (int j = 0; j < pairs; j++) turn(head[2 * j], head[2 * j + 1], cosines[j], sines[j]);
  } else {
    for (int j = 0; j < pairs; j++) turn(head[j], head[pairs + j], cosines[j], sines[j]);
  }
}
