// A token's values as the products read them: rounded to 8 bits, with the sums that take offsets off the weights.
#pragma once
#include "device/cpu/simd/pairs.h"

template <Scheme kScheme>
struct alignas(32) Input {
  using Code = std::conditional_t<kScheme.scaling == Scaling::kNone, float,
                                  std::conditional_t<kScheme.run == 0, int16_t, int8_t>>;
  Code codes[kStretch];
  float scales[8];
  union {
    float totals[8];   // kPer32 with a minimum: each sub-block's sum of values
    int16_t sums[16];  // kPer256 with offsets: the sum of the codes under each integer scale
  };
  // What each dot product starts from, to cancel the bias of the codes. Paired products use the second eight,
  // which with kPer32 are floats, less kRounder.
  int32_t starts[16];
};

// Returns the scale.
template <int kValues, int kSumSpan, int kPeak, class Code>
SIMD_INLINE float round_values(const float* values, Code* codes, int (&sums)[kValues / kSumSpan]) {
  const float peak = largest_magnitude(values, kValues);
  const float inverse = peak > 1e-30F && peak < INFINITY ? kPeak / peak : 0;
  for (int span = 0; span < kValues / kSumSpan; span++) {
    Words sum{};
    UNROLLED for (int i = span * kSumSpan; i < (span + 1) * kSumSpan; i += kLanes) {
      const Ints rounded = nearest_ints(load<Reals>(values + i) * inverse);
      store_codes(codes + i, rounded);
      sum += (Words)rounded;
    }
    sums[span] = static_cast<int16_t>(sum_of_lanes(sum));
  }
  return peak / kPeak;
}

template <WeightType kType, bool kPaired>
void prepare(const float* values, int columns, std::byte* out, size_t stride) {
  constexpr Scheme kScheme = Format<kType>::kScheme;
  for (int first = 0; first < columns; first += kStretch, out += stride) {
    auto& input = *reinterpret_cast<Input<kScheme>*>(out);
    const int count = std::min(kStretch, columns - first);
    if constexpr (kScheme.scaling == Scaling::kNone) {
      std::fill(std::copy_n(values + first, count, input.codes), input.codes + kStretch, 0.F);
    } else if constexpr (kScheme.scaling == Scaling::kPer256) {
      int sums[kStretch / kScheme.scale_span];
      input.scales[0] =
          round_values<kStretch, kScheme.scale_span, input_peak(kType)>(values + first, input.codes, sums);
      if constexpr (kScheme.starts_biased) {
        for (int i = 0; i < std::ssize(sums); i++) input.starts[i] = -Format<kType>::kBias * sums[i];
      } else {
        std::copy(std::begin(sums), std::end(sums), input.sums);
      }
    } else {
      for (int s = 0; s < count / 32; s++) {
        int sum[32 / kScheme.scale_span];
        input.scales[s] =
            round_values<32, kScheme.scale_span, input_peak(kType)>(values + first + 32 * s, input.codes + 32 * s, sum);
        if constexpr (kScheme.offset) {
          input.totals[s] = input.scales[s] * static_cast<float>(sum[0]);
        } else {
          for (int i = 0; i < std::ssize(sum); i++)
            input.starts[s * std::ssize(sum) + i] = -Format<kType>::kBias * sum[i];
        }
      }
    }
    if constexpr (kPaired) {
      for (int s = 0; s < count / 32; s++) {
        const int start = (kScheme.offset ? 0 : input.starts[s]) - input_term(input.codes + 32 * s);
        input.starts[8 + s] =
            kScheme.scaling == Scaling::kPer32 ? std::bit_cast<int32_t>(static_cast<float>(start) - kRounder) : start;
      }
    }
  }
}
