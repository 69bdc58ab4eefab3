// A token's values as the products read them: rounded to 8 bits, with the sums that take offsets off the weights.
#pragma once
#include "device/cpu/simd/formats.h"

template <Scheme kScheme>
struct alignas(64) Input {
  using Code = std::conditional_t<kScheme.scaling == Scaling::kNone, float,
                                  std::conditional_t<kScheme.run == 0, int16_t, int8_t>>;
  Code codes[kStretch];
  float scales[8];
  union {
    int32_t biases[8];  // kPer32: what the codes' bias adds to each sub-block's dot product, negated
    float totals[8];    // kPer32 with a minimum: each sub-block's sum of values
    int16_t sums[16];   // kPer256: the sum of the codes under each integer scale
  };
};

// Returns the scale. Magnitudes are compared as integers, so that a NaN reaches it and is not lost.
template <int kValues, int kSumSpan, class Code>
SIMD_INLINE float round_values(const float* values, Code* codes, int (&sums)[kValues / kSumSpan]) {
  Ints peaks{};
  for (int i = 0; i < kValues; i += kLanes) peaks = larger(peaks, load<Ints>(values + i) & 0x7fffffff);
  const auto peak = std::bit_cast<float>(largest_lane(peaks));
  const float inverse = peak > 1e-30F && peak < INFINITY ? 127 / peak : 0;
  for (int span = 0; span < kValues / kSumSpan; span++) {
    Words sum{};
    UNROLLED for (int i = span * kSumSpan; i < (span + 1) * kSumSpan; i += kLanes) {
      const Ints rounded = nearest_ints(load<Reals>(values + i) * inverse);
      store_codes(codes + i, rounded);
      sum += (Words)rounded;
    }
    sums[span] = static_cast<int16_t>(sum_of_lanes(sum));
  }
  return peak / 127;
}

template <WeightType kType>
void prepare(const float* values, int columns, std::byte* out, size_t stride) {
  constexpr Scheme kScheme = Format<kType>::kScheme;
  for (int first = 0; first < columns; first += kStretch, out += stride) {
    auto& input = *reinterpret_cast<Input<kScheme>*>(out);
    const int count = std::min(kStretch, columns - first);
    if constexpr (kScheme.scaling == Scaling::kNone) {
      std::fill(std::copy_n(values + first, count, input.codes), input.codes + kStretch, 0.F);
    } else if constexpr (kScheme.scaling == Scaling::kPer256) {
      int sums[kStretch / kScheme.scale_span];
      input.scales[0] = round_values<kStretch, kScheme.scale_span>(values + first, input.codes, sums);
      std::copy(std::begin(sums), std::end(sums), input.sums);
    } else {
      for (int s = 0; s < count / 32; s++) {
        int sum[1];
        input.scales[s] = round_values<32, 32>(values + first + 32 * s, input.codes + 32 * s, sum);
        if constexpr (kScheme.offset) {
          input.totals[s] = input.scales[s] * static_cast<float>(sum[0]);
        } else {
          input.biases[s] = -Format<kType>::kBias * sum[0];
        }
      }
    }
  }
}
