// The inner loops that each instruction set provides. They are written once, in simd/, and compiled for each.
#pragma once
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "device/delta_net.h"

namespace rekindle::cpu {

constexpr int divide_up(int count, int divisor) { return (count + divisor - 1) / divisor; }

inline void prefetch(const float* values, int count) {
  for (int i = 0; i < count; i += 16) __builtin_prefetch(values + i);
}

// Products walk a row in stretches of this many values.
inline constexpr int kStretch = 256;

// Tokens are multiplied in groups, so there must be room to read a whole group after any input.
inline constexpr int kTokenGroup = 4;

// The inputs of 4-bit weights leave room in a byte to add a weight, which simd/pairs.h relies on.
constexpr bool has_four_bit_codes(WeightType type) {
  return type == WeightType::Q4_0 || type == WeightType::Q4_1 || type == WeightType::Q4_K;
}
inline constexpr int kPairedInputPeak = 120;
constexpr int input_peak(WeightType type) { return has_four_bit_codes(type) ? kPairedInputPeak : 127; }

inline constexpr int kMostStreams = 4;

struct TileProduct {
  const std::byte* weights;  // the first tile
  int tiles;                 // up to kMostStreams, which lie far apart and are read side by side
  int tile_step;
  int columns;              // padded
  const std::byte* inputs;  // [stretch][token], as `prepare` wrote them
  int tokens;
  const float* bias;  // from the first tile's first row; may be null
  float* output;      // likewise, for the first token
  int output_stride;
  int rows;                      // from there to the end of the matrix
  int prepared_tokens = tokens;  // more, if `inputs` has other tokens too
};

struct ProductKernel {
  size_t stretch_bytes;
  // Rounds one token's values as this weight type wants them. Its stretches lie `stride` bytes apart.
  void (*prepare)(const float* values, int columns, std::byte* out, size_t stride);
  void (*multiply)(const TileProduct& product);
};

// Keys are taken in fixed chunks of positions whose results merge in order, so a split over threads changes no bit.
inline constexpr int kChunkTokens = 256;
inline constexpr int kMaxHeadSize = 512;
// A chunk is read once for this many queries, of no more values together than the fewest of the largest have.
inline constexpr int kFewestQueryRows = 24, kMaxQueryRows = 96, kMaxQueryValues = kFewestQueryRows * kMaxHeadSize;
inline constexpr float kMaskedScore = -1e30F;

// The softmax of one query over some keys, before the division. Scores are in powers of two.
struct SoftmaxPart {
  float peak = kMaskedScore;
  float weight = 0;

  struct Factors {
    float keep, take;
  };
  // Takes in the next keys, and returns what the sums so far and the new ones must be multiplied by.
  Factors add(const SoftmaxPart& next) {
    const float lower = std::exp2(-std::abs(next.peak - peak));
    const Factors factors = next.peak > peak ? Factors{lower, 1} : Factors{1, lower};
    peak = std::max(peak, next.peak), weight = weight * factors.keep + next.weight * factors.take;
    return factors;
  }
};

// Queries that share a KV head, against one chunk.
struct ChunkAttention {
  const float* queries;  // [rows][head_size], scaled
  const int* positions;  // of each row, ascending
  int rows;
  int head_size;
  int window;
  int chunk;
  const PageId* page_table;
  const std::byte* keys;  // of this head in page 0; its values follow them
  size_t page_stride;
  float* sums;  // out: [rows][head_size]
  SoftmaxPart* parts;
  int horizon = 0;  // every row sees up to here, even if that is past its own position
  bool eight_bits = false;
};

// Consecutive rows, on a block of 16 or 32 value columns of one head's matrix, which lies as [key][column].
struct DeltaRows {
  const float* from;
  float* to;  // may be `from`
  int key_size;
  int columns;
  int rows;
  const float *queries, *keys, *values, *beta, *alpha;  // of the first row
  size_t stride;
  float* results;  // may be null
  size_t result_stride;
};

struct Kernels {
  const char* name;
  int tile_rows;
  std::array<ProductKernel, kWeightTypes.size()> products;
  void (*attend)(const ChunkAttention& chunk);
  // `values` and `out` may be the same.
  void (*normalize)(const float* values, const float* gain, int count, float epsilon, float* out);
  void (*swiglu)(const float* gate, const float* up, int count, float* out);
  void (*geglu)(const float* gate, const float* up, int count, float* out);
  // `count` is a multiple of 16.
  void (*to_halves)(const float* values, int count, uint16_t* out);
  // Each 32 values get a half as their scale.
  void (*to_bytes)(const float* values, int count, int8_t* codes, uint16_t* scales);
  // `angles` has the cosine of every pair, then the sines.
  void (*rotate)(float* head, const float* angles, int pairs, bool adjacent);
  // out = silu(the sum of each row times its weights). `count` is a multiple of 16.
  void (*convolve)(const float* const* rows, const float* const* weights, int count, float* out);
  void (*delta_rule)(const DeltaRows& rows);
  // totals = totals * keep + sums * take. `count` is a multiple of 16.
  void (*blend)(float* totals, float keep, const float* sums, float take, int count);
  int most_streams = kMostStreams;
  int most_query_rows = kFewestQueryRows;

  [[nodiscard]] int query_rows(int head_size) const { return std::min(most_query_rows, kMaxQueryValues / head_size); }
};

#if defined(__x86_64__)
const Kernels& avx2_kernels();
const Kernels& avx_vnni_kernels();
const Kernels& avx512_kernels();
const Kernels& avx512_paired_kernels();
#elif defined(__aarch64__)
const Kernels& neon_kernels();
const Kernels& neon_i8mm_kernels();
#endif

}  // namespace rekindle::cpu
