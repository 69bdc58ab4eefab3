#include "device/sampling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace rekindle {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// The noise spans less than 19.5, so a token this far behind the best one cannot win.
constexpr float kHopeless = 20;

// Four lanes are what every CPU has. A whole vocabulary passes through them for each token.
using Lanes = float __attribute__((vector_size(16)));
using LaneBits = int32_t __attribute__((vector_size(16)));

template <class Visit>
void for_each_lanes(std::span<const float> values, float padding, Visit visit) {
  size_t at = 0;
  for (; at + 4 <= values.size(); at += 4) visit(Lanes{values[at], values[at + 1], values[at + 2], values[at + 3]});
  Lanes rest = Lanes{} + padding;
  for (size_t i = 0; at + i < values.size(); i++) rest[i] = values[at + i];
  visit(rest);
}

struct Extent {
  float peak;
  bool finite;
};

Extent extent_of(std::span<const float> values) {
  Lanes peak = Lanes{} - kInfinity;
  LaneBits not_finite{};
  for_each_lanes(values, values[0], [&](Lanes lanes) {
    peak = lanes > peak ? lanes : peak;
    not_finite |= lanes * 0 != 0;
  });
  return {std::max({peak[0], peak[1], peak[2], peak[3]}),
          (not_finite[0] | not_finite[1] | not_finite[2] | not_finite[3]) == 0};
}

// The sum of exp((value - peak) / temperature).
double total_weight(std::span<const float> values, float peak, float temperature) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const float to_octaves = std::numbers::log2e_v<float> / temperature;
  double total = 0;
  // Short runs, so that the floats lose nothing against one large weight.
  for (size_t at = 0; at < values.size(); at += 256) {
    Lanes sum{};
    for_each_lanes(values.subspan(at, std::min<size_t>(256, values.size() - at)), -kInfinity, [&](Lanes lanes) {
      Lanes x = (lanes - peak) * to_octaves;
      x = x > -100 ? x : Lanes{} - 100;
      const Lanes rounded = x + kRounder;
      const Lanes f = x - (rounded - kRounder);
      const Lanes power =
          1 + f * (0.69314718F +
                   f * (0.24022648F + f * (0.05550332F + f * (0.00961844F + f * (0.00133989F + f * 0.00015353F)))));
      sum += std::bit_cast<Lanes>(std::bit_cast<LaneBits>(power) + (std::bit_cast<LaneBits>(rounded) << 23));
    });
    total += (sum[0] + sum[1]) + (sum[2] + sum[3]);
  }
  return total;
}

// The `count` largest, in order, with the lowest id first among equals. `logprob` holds the logit.
std::vector<Candidate> largest(std::span<const float> logits, size_t count) {
  const auto better = [](const Candidate& a, const Candidate& b) {
    return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
  };
  std::vector<Candidate> heap;
  if (count == 0) return heap;
  for (size_t i = 0; i < logits.size(); i++) {
    if (heap.size() == count) {
      if (logits[i] <= heap.front().logprob) continue;
      std::pop_heap(heap.begin(), heap.end(), better);
      heap.pop_back();
    }
    heap.push_back({static_cast<Token>(i), logits[i]});
    std::push_heap(heap.begin(), heap.end(), better);
  }
  std::sort_heap(heap.begin(), heap.end(), better);
  return heap;
}

}  // namespace

Sample HostSampler::sample(std::span<const float> logits, const SampleRequest& request) {
  logits = logits.first(request.token_count);
  const Extent extent = extent_of(logits);
  Sample result;
  if (!extent.finite) return result;
  result.chosen.token = request.forced >= 0 ? request.forced : choose(logits, extent.peak, request);
  if (request.alternatives < 0 || result.chosen.token < 0) return result;

  const auto log_total = static_cast<float>(std::log(total_weight(logits, extent.peak, 1)));
  result.chosen.logprob = logits[result.chosen.token] - extent.peak - log_total;
  result.alternatives = largest(logits, request.alternatives);
  for (Candidate& candidate : result.alternatives) candidate.logprob = candidate.logprob - extent.peak - log_total;
  return result;
}

std::span<const float> HostSampler::adjusted(std::span<const float> logits, const SampleRequest& request) {
  adjusted_.assign(logits.begin(), logits.end());
  for (const LogitAdjustment& change : request.adjustments) {
    float& logit = adjusted_[change.token];
    logit = (logit > 0 ? logit / change.penalty : logit * change.penalty) + change.bias;
    logit = std::clamp(logit, -1e30F, 1e30F);
  }
  for (size_t word = 0; word < request.mask.size(); word++) {
    for (uint32_t forbidden = ~request.mask[word]; forbidden != 0; forbidden &= forbidden - 1) {
      const size_t token = 32 * word + std::countr_zero(forbidden);
      if (token < adjusted_.size()) adjusted_[token] = -kInfinity;
    }
  }
  return adjusted_;
}

Token HostSampler::choose(std::span<const float> logits, float peak, const SampleRequest& request) {
  if (!request.adjustments.empty() || !request.mask.empty()) {
    logits = adjusted(logits, request);
    peak = extent_of(logits).peak;
    if (peak == -kInfinity) return -1;
  }
  const float temperature = request.temperature;
  if (temperature < kGreedyBelow)
    return static_cast<Token>(std::find(logits.begin(), logits.end(), peak) - logits.begin());

  keep_likely(logits, peak, request);
  const float floor = request.min_p > 0 ? peak + temperature * std::log(request.min_p) : -kInfinity;
  const uint64_t key = noise_key(request.seed, request.position);
  Entry winner{-kInfinity, -1};
  for (const Entry& entry : entries_) {
    if (entry.logit < floor) continue;
    const float behind = (entry.logit - peak) / temperature;
    const uint32_t bits = noise_bits(key, entry.token);
    // The noise is at most -ln(1 - u), and that bound spares most tokens two logarithms.
    const float most_noise = static_cast<float>(std::countl_one(bits << 9) + 1) * 0.7F;
    if (behind + most_noise < winner.logit) continue;
    const float score = behind - std::log(-std::log((static_cast<float>(bits) + 0.5F) * 0x1p-23F));
    if (score > winner.logit || (score == winner.logit && entry.token < winner.token)) winner = {score, entry.token};
  }
  return winner.token;
}

void HostSampler::keep_likely(std::span<const float> logits, float peak, const SampleRequest& request) {
  const float temperature = request.temperature;
  const bool by_count = request.top_k > 0 && request.top_k < std::ssize(logits);
  float floor = peak - kHopeless * temperature;
  double total = 0;
  if (by_count) {
    floor = std::max(floor, largest(logits, request.top_k).back().logprob);
  } else if (request.top_p < 1) {
    // All tokens below this floor together weigh less than what top_p leaves out.
    total = total_weight(logits, peak, temperature);
    const double least_weight = (1 - request.top_p) * total / static_cast<double>(2 * logits.size());
    floor = std::max(floor, peak + temperature * static_cast<float>(std::log(least_weight)));
  }
  entries_.clear();
  for (size_t i = 0; i < logits.size(); i++) {
    if (logits[i] >= floor) entries_.push_back({logits[i], static_cast<Token>(i)});
  }
  if (request.top_p >= 1) return;
  if (by_count) {
    for (const Entry& entry : entries_) total += std::exp((entry.logit - peak) / temperature);
  }
  keep_weight(request.top_p * total, peak, temperature);
}

void HostSampler::keep_weight(double wanted, float peak, float temperature) {
  // A few tokens usually hold the weight, so they are sorted a band at a time.
  auto next = entries_.begin();
  for (int band = 1; next != entries_.end(); band++) {
    const float floor = peak - 3 * static_cast<float>(band) * temperature;
    const auto band_end =
        std::partition(next, entries_.end(), [&](const Entry& entry) { return entry.logit >= floor; });
    std::sort(next, band_end, [](const Entry& a, const Entry& b) { return a.logit > b.logit; });
    for (; next != band_end; ++next) {
      if (wanted <= 0 && next != entries_.begin() && next->logit < std::prev(next)->logit) {
        entries_.erase(next, entries_.end());
        return;
      }
      wanted -= std::exp((next->logit - peak) / temperature);
    }
  }
}

}  // namespace rekindle
