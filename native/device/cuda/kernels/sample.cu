// A block for each row. Nothing is sorted: a cheap bound leaves a shortlist, and thresholds are found in it by
// bisection. Weights are summed as integers, so neither the order of the shortlist nor the block's size changes a bit.
#include <cfloat>

#include "device/cuda/kernels/instructions.h"
#include "device/cuda/kernels/sample.h"

namespace rekindle::cuda {
namespace {

constexpr int kMaxThreads = 1024, kMinThreads = 128;
constexpr int kFewListed = kMinThreads;
constexpr float kWeightOfPeak = 0x1p40F;
// The noise spans less than 19.5, so a token this far behind the best one cannot win.
constexpr float kHopeless = 20;

// Unsigned numbers in the order of the floats. Adding 0 joins the two zeros.
DEVICE_INLINE uint32_t to_ordered(float value) {
  const uint32_t bits = __float_as_uint(value + 0.F);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
DEVICE_INLINE float from_ordered(uint32_t bits) { return __uint_as_float(bits >> 31 ? bits & 0x7fffffff : ~bits); }

// The larger rank has the larger value, or the lower id among equals.
DEVICE_INLINE uint64_t rank_of(float value, Token token) {
  return static_cast<uint64_t>(to_ordered(value)) << 32 | ~static_cast<uint32_t>(token);
}
DEVICE_INLINE float value_of(uint64_t rank) { return from_ordered(static_cast<uint32_t>(rank >> 32)); }
DEVICE_INLINE Token token_of(uint64_t rank) { return static_cast<Token>(~static_cast<uint32_t>(rank)); }

DEVICE_INLINE uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }

DEVICE_INLINE uint64_t weight_of(float value, float peak, float temperature) {
  return static_cast<uint64_t>(expf((value - peak) / temperature) * kWeightOfPeak);
}

// Every thread gets the result. Zero must change nothing under `combine`.
template <class Combine>
DEVICE_INLINE uint64_t across_block(uint64_t value, Combine combine) {
  __shared__ uint64_t of_warps[32];
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) value = combine(value, shuffle_xor(value, mask));
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < blockDim.x / 32 ? of_warps[threadIdx.x % 32] : 0;
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) value = combine(value, shuffle_xor(value, mask));
  return value;
}
DEVICE_INLINE uint64_t block_sum(uint64_t value) {
  return across_block(value, [](uint64_t a, uint64_t b) { return a + b; });
}
DEVICE_INLINE uint64_t block_max(uint64_t value) {
  return across_block(value, [](uint64_t a, uint64_t b) { return larger(a, b); });
}

// The highest threshold from `floor` to `peak` at which the block finds `enough`, or else `floor`.
template <class Enough>
DEVICE_INLINE float bisect(float floor, float peak, Enough enough) {
  uint32_t low = to_ordered(floor), high = to_ordered(peak);
  while (low < high) {
    const uint32_t middle = high - (high - low) / 2;
    if (enough(from_ordered(middle))) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return from_ordered(low);
}

// A row of logits, of which each thread has a share.
class Logits {
 public:
  DEVICE_INLINE Logits(const float* values, int count, Token* shortlist)
      : values_(values), count_(count), shortlist_(shortlist) {
    Token own_best = 0;
    bool finite = true;
    for_each([&](float value, Token token) {
      finite &= fabsf(value) <= FLT_MAX;
      if (value > own_peak_) own_peak_ = value, own_best = token;
    });
    best_ = block_max(rank_of(own_peak_, own_best));
    own_finite_ = finite;
  }

  DEVICE_INLINE bool finite() const { return block_max(own_finite_ ? 0 : 1) == 0; }
  DEVICE_INLINE float peak() const { return value_of(best_); }
  DEVICE_INLINE Token best() const { return token_of(best_); }

  template <class Visit>
  DEVICE_INLINE void for_each(Visit visit) const {
    constexpr int kInFlight = 8;
    const int stride = blockDim.x;
    for (int first = threadIdx.x; first < count_; first += kInFlight * stride) {
      float loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; i++) loaded[i] = first + i * stride < count_ ? values_[first + i * stride] : 0;
#pragma unroll
      for (int i = 0; i < kInFlight; i++) {
        if (first + i * stride < count_) visit(loaded[i], first + i * stride);
      }
    }
  }

  DEVICE_INLINE uint64_t total_weight(float temperature) const {
    uint64_t total = 0;
    for_each([&](float value, Token) { total += weight_of(value, peak(), temperature); });
    return block_sum(total);
  }

  // At most the k-th largest logit, and near it: the k-th largest of the threads' own peaks.
  DEVICE_INLINE float bound_on_largest(int k, float floor) const {
    if (k > static_cast<int>(blockDim.x)) return floor;
    return bisect(floor, peak(), [&](float threshold) { return __syncthreads_count(own_peak_ >= threshold) >= k; });
  }

  DEVICE_INLINE void make_shortlist(float floor) {
    __shared__ int length;
    __syncthreads();
    if (threadIdx.x == 0) length = 0;
    __syncthreads();
    for_each([&](float value, Token token) {
      if (value >= floor) shortlist_[atomicAdd(&length, 1)] = token;
    });
    __syncthreads();
    listed_ = length;
  }

  template <class Visit>
  DEVICE_INLINE void for_each_listed(float floor, Visit visit) const {
    for (int i = threadIdx.x; i < listed_; i += blockDim.x) {
      const Token token = shortlist_[i];
      if (values_[token] >= floor) visit(values_[token], token);
    }
  }

  template <class Measure>
  DEVICE_INLINE uint64_t measure_from(float floor, Measure measure) const {
    uint64_t total = 0;
    for_each_listed(floor, [&](float value, Token) { total += measure(value); });
    return block_sum(total);
  }

  // The highest threshold at which the listed logits from there up measure `wanted`, or else `floor`.
  template <class Measure>
  DEVICE_INLINE float threshold_for(uint64_t wanted, float floor, Measure measure) const {
    if (listed_ > kFewListed) {
      return bisect(floor, peak(), [&](float threshold) { return measure_from(threshold, measure) >= wanted; });
    }
    // It is one of the logits, so a thread tries each. That takes one round where bisection takes about 25.
    __shared__ float values[kFewListed];
    __shared__ uint64_t measures[kFewListed];
    const bool listed = static_cast<int>(threadIdx.x) < listed_;
    const float own = listed ? values_[shortlist_[threadIdx.x]] : -INFINITY;
    if (listed) values[threadIdx.x] = own, measures[threadIdx.x] = measure(own);
    __syncthreads();
    uint64_t total = 0;
    for (int i = 0; listed && i < listed_; i++) total += values[i] >= own ? measures[i] : 0;
    return value_of(block_max(rank_of(total >= wanted ? fmaxf(own, floor) : floor, 0)));
  }

 private:
  const float* values_;
  int count_;
  Token* shortlist_;
  int listed_ = 0;
  float own_peak_ = -INFINITY;
  bool own_finite_;
  uint64_t best_;
};

DEVICE_INLINE void adjust(const Logits& logits, const SampleRow& row, float* adjusted) {
  const auto allowed = [&](Token token) { return !row.mask || (row.mask[token / 32] >> token % 32 & 1); };
  logits.for_each([&](float value, Token token) { adjusted[token] = allowed(token) ? value : -INFINITY; });
  __syncthreads();
  for (int i = threadIdx.x; i < row.adjustment_count; i += blockDim.x) {
    const LogitAdjustment change = row.adjustments[i];
    if (change.token < 0 || change.token >= row.token_count || !allowed(change.token)) continue;
    const float value = adjusted[change.token];
    const float changed = (value > 0 ? value / change.penalty : value * change.penalty) + change.bias;
    adjusted[change.token] = fminf(fmaxf(changed, -1e30F), 1e30F);
  }
  __syncthreads();
}

// The least logit that top_k and top_p leave. Every token from there up is on the shortlist.
DEVICE_INLINE float keep_likely(Logits& logits, const SampleRow& row) {
  const float peak = logits.peak(), temperature = row.temperature;
  const bool by_count = row.top_k > 0 && row.top_k < row.token_count, by_weight = row.top_p < 1;
  float floor = fmaxf(peak - kHopeless * temperature, -FLT_MAX);
  uint64_t total = 0;
  if (by_count) {
    floor = logits.bound_on_largest(row.top_k, floor);
  } else if (by_weight) {
    // All tokens below this floor together weigh less than what top_p leaves out.
    total = logits.total_weight(temperature);
    const float left_out = (1 - row.top_p) * static_cast<float>(total) / kWeightOfPeak;
    floor = fmaxf(floor, peak + temperature * logf(left_out / static_cast<float>(2 * row.token_count)));
  }
  logits.make_shortlist(floor);

  const auto weight = [&](float value) { return weight_of(value, peak, temperature); };
  if (by_count) floor = logits.threshold_for(row.top_k, floor, [](float) { return uint64_t{1}; });
  if (!by_weight) return floor;
  if (by_count) total = logits.measure_from(floor, weight);
  return logits.threshold_for(static_cast<uint64_t>(static_cast<double>(total) * fmaxf(row.top_p, 0)), floor, weight);
}

DEVICE_INLINE Token choose(Logits logits, const SampleRow& row) {
  const float peak = logits.peak();
  if (peak == -INFINITY) return -1;
  if (row.temperature < kGreedyBelow) return logits.best();
  float floor = keep_likely(logits, row);
  if (row.min_p > 0) floor = fmaxf(floor, peak + row.temperature * logf(row.min_p));
  uint64_t winner = 0;
  logits.for_each_listed(floor, [&](float value, Token token) {
    const float uniform = (static_cast<float>(noise_bits(row.noise_key, token)) + 0.5F) * 0x1p-23F;
    winner = larger(winner, rank_of((value - peak) / row.temperature - logf(-logf(uniform)), token));
  });
  return token_of(block_max(winner));
}

DEVICE_INLINE void list_alternatives(Logits& logits, int count, float log_total, Candidate* alternatives) {
  const float floor = logits.bound_on_largest(count, -FLT_MAX);
  logits.make_shortlist(floor);
  uint64_t previous = ~uint64_t{0};
  for (int i = 0; i < count; i++) {
    uint64_t next = 0;
    logits.for_each_listed(floor, [&](float value, Token token) {
      if (rank_of(value, token) < previous) next = larger(next, rank_of(value, token));
    });
    previous = block_max(next);
    if (threadIdx.x == 0) alternatives[i] = {token_of(previous), value_of(previous) - logits.peak() - log_total};
  }
}

__global__ void __launch_bounds__(kMaxThreads) sample_kernel(SampleArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const SampleRow& row = a.rows[blockIdx.x];
  const size_t first = static_cast<size_t>(blockIdx.x) * a.width;
  Logits logits(a.logits + first, row.token_count, a.shortlists + first);

  Candidate chosen{row.forced, 0};
  if (!logits.finite()) {
    chosen.token = -1;
  } else if (row.forced < 0) {
    const bool adjusts = row.mask || row.adjustment_count > 0;
    if (adjusts) adjust(logits, row, a.adjusted + first);
    chosen.token = choose(adjusts ? Logits(a.adjusted + first, row.token_count, a.shortlists + first) : logits, row);
  }
  if (chosen.token >= 0 && row.alternatives >= 0) {
    const float log_total = logf(static_cast<float>(logits.total_weight(1)) / kWeightOfPeak);
    chosen.logprob = a.logits[first + chosen.token] - logits.peak() - log_total;
    if (row.alternatives > 0)
      list_alternatives(logits, row.alternatives, log_total, a.results[blockIdx.x].alternatives);
  }
  if (threadIdx.x == 0) a.results[blockIdx.x].chosen = chosen;
}

}  // namespace

void launch_sample(const Stream& stream, const SampleArgs& args, int rows) {
  stream.launch(sample_kernel, dim3(rows), args.width > 8 * kMaxThreads ? kMaxThreads : kMinThreads, args);
}

}  // namespace rekindle::cuda
