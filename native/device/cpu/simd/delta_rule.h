// The DeltaNet's convolution and recurrence. A lane belongs to one column, so no sum crosses lanes.
#pragma once
#include "device/cpu/simd/rows.h"

inline void convolve(const float* const* rows, const float* const* weights, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    Reals x{};
    UNROLLED for (int tap = 0; tap < kConvTaps; tap++) x =
        fma(load<Reals>(rows[tap] + i), load<Reals>(weights[tap] + i), x);
    store(out + i, x / (1 + power_of_two(-larger(x * 1.44269504F, splat(-100)))));
  }
}

// One pass over the block serves a row, and also finds what the matrix knows of the next row's key.
// The arguments are a copy, since the compiler must assume that a store changes whatever a reference names.
template <int kColumns>
void delta_rule_on(const DeltaRows d) {
  constexpr int kVectors = kColumns / kLanes;
  const int size = d.key_size;
  Reals known[kVectors] = {};
  for (int i = 0; i < size; i++) {
    UNROLLED for (int c = 0; c < kVectors; c++) {
      known[c] = fma(load<Reals>(d.from + i * kColumns + c * kLanes), splat(d.keys[i]), known[c]);
    }
  }
  const float* from = d.from;
  for (int row = 0; row < d.rows; row++, from = d.to) {
    const size_t at = row * d.stride;
    const float *queries = d.queries + at, *keys = d.keys + at, *next_keys = keys + (row + 1 < d.rows ? d.stride : 0);
    const Reals alpha = splat(d.alpha[at]);
    Reals change[kVectors], result[kVectors] = {};
    UNROLLED for (int c = 0; c < kVectors; c++) {
      change[c] = d.beta[at] * fma(-alpha, known[c], load<Reals>(d.values + at + c * kLanes));
      known[c] = Reals{};
    }
    // The next block follows in memory, which would otherwise idle during this pass.
    const float* upcoming = row == 0 ? d.from + size * kColumns : from;
    for (int i = 0; i < size; i++) {
      UNROLLED for (int line = 0; line < kColumns; line += 16) __builtin_prefetch(upcoming + i * kColumns + line, 0, 2);
      const Reals query = splat(queries[i]), key = splat(keys[i]), next_key = splat(next_keys[i]);
      UNROLLED for (int c = 0; c < kVectors; c++) {
        const Reals value = fma(key, change[c], alpha * load<Reals>(from + i * kColumns + c * kLanes));
        store(d.to + i * kColumns + c * kLanes, value);
        result[c] = fma(value, query, result[c]), known[c] = fma(value, next_key, known[c]);
      }
    }
    if (d.results == nullptr) continue;
    UNROLLED for (int c = 0; c < kVectors; c++) store(d.results + row * d.result_stride + c * kLanes, result[c]);
  }
}

inline void delta_rule(const DeltaRows& d) { d.columns == 32 ? delta_rule_on<32>(d) : delta_rule_on<16>(d); }
