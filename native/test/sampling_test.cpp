// The host's sampler, against the distribution that its rules describe.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "test/harness.h"
#include "test/random_traffic.h"

namespace rekindle::test {
namespace {

// In doubles, with none of the sampler's short cuts.
std::vector<double> chances_of(const std::vector<float>& logits, const SampleRequest& request) {
  std::vector<double> weights(logits.begin(), logits.end());
  for (const auto& [token, penalty, bias] : request.adjustments)
    weights[token] = (weights[token] > 0 ? weights[token] / penalty : weights[token] * penalty) + bias;
  for (size_t i = 0; i < weights.size(); i++) {
    const bool allowed = request.mask.empty() || (request.mask[i / 32] >> i % 32 & 1) != 0;
    weights[i] = allowed ? std::exp(weights[i] / request.temperature) : 0;
  }
  std::vector<double> sorted = weights;
  std::sort(sorted.rbegin(), sorted.rend());
  if (request.top_k > 0) std::erase_if(sorted, [least = sorted[request.top_k - 1]](double w) { return w < least; });
  double wanted = request.top_p * std::accumulate(sorted.begin(), sorted.end(), 0.0);
  size_t last = 0;
  while (last + 1 < sorted.size() && (wanted -= sorted[last]) > 0) last++;
  for (double& weight : weights) weight = weight < std::max(sorted[last], request.min_p * sorted[0]) ? 0 : weight;
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  return weights;
}

// Halves give many ties.
std::vector<float> random_logits(Dice& dice, int count) {
  std::vector<float> logits(count);
  for (float& logit : logits) logit = static_cast<float>(dice.below(9) + dice.below(9) - 10) / 2;
  return logits;
}

}  // namespace

TEST(sampler_draws_from_the_filtered_distribution) {
  constexpr int kTokens = 37, kDraws = 4000;
  for_each_seed(40, [](Dice& dice) {
    const std::vector<float> logits = random_logits(dice, kTokens);
    const std::vector<LogitAdjustment> adjustments{{3, 2, 0}, {9, 0.5F, 1}, {36, 1, 4}};
    const std::vector<uint32_t> mask{static_cast<uint32_t>(dice.below(1 << 30)), 0x15};
    SampleRequest request{.token_count = kTokens, .temperature = 0.5F * static_cast<float>(1 + dice.below(4))};
    if (dice.one_in(2)) request.top_k = 1 + dice.below(12);
    if (dice.one_in(2)) request.top_p = 0.013F + 0.1F * static_cast<float>(dice.below(10));
    if (dice.one_in(3)) request.min_p = 0.11F;
    if (dice.one_in(2)) request.adjustments = adjustments;
    if (dice.one_in(3)) request.mask = mask;
    const bool by_seed = dice.one_in(2);
    HostSampler sampler;
    std::vector<int> counts(kTokens);
    for (int draw = 0; draw < kDraws; draw++) {
      request.seed = by_seed ? draw : 5;
      request.position = by_seed ? 5 : draw;
      counts.at(sampler.sample(logits, request).chosen.token)++;
    }
    const std::vector<double> chances = chances_of(logits, request);
    for (int token = 0; token < kTokens; token++) {
      const double mean = kDraws * chances[token];
      CHECK(std::abs(counts[token] - mean) <= 5 * std::sqrt(mean * (1 - chances[token])) + (mean > 0 ? 3 : 0));
    }
  });
}

TEST(sampler_is_greedy_with_the_lowest_id_among_equals) {
  const std::vector<float> logits{1, 3, -2, 3, 2, 9};
  const auto choice = [&](SampleRequest request) {
    request.token_count = 5;
    return HostSampler().sample(logits, request).chosen.token;
  };
  CHECK(choice({}) == 1 && choice({.temperature = 1e-30F}) == 1);
  CHECK(choice({.mask = std::vector<uint32_t>{~2U}}) == 3);
  CHECK(choice({.adjustments = std::vector<LogitAdjustment>{{1, 2, 0}, {3, 1, -1.5F}}}) == 4);
  CHECK(choice({.adjustments = std::vector<LogitAdjustment>{{2, 2, 6.9F}}}) == 1);
  CHECK(choice({.mask = std::vector<uint32_t>{32}}) < 0);
  CHECK(choice({.temperature = 9, .top_p = 0, .mask = std::vector<uint32_t>{~8U}}) == 1);
}

TEST(sampler_scores_the_logits_as_the_model_gave_them) {
  Dice dice(1);
  std::vector<float> logits = random_logits(dice, 1001);
  logits[700] = logits[20] = 6;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit);
  const std::vector<LogitAdjustment> adjustments{{5, 1, 50}};
  const Sample sample = HostSampler().sample(
      logits, {.token_count = 1001, .temperature = 0.3F, .adjustments = adjustments, .alternatives = 3});
  CHECK(sample.chosen.token == 5 && std::abs(sample.chosen.logprob - (logits[5] - std::log(total))) < 1e-5);
  CHECK(sample.alternatives.size() == 3 && sample.alternatives[0].token == 20 && sample.alternatives[1].token == 700);
  CHECK(std::abs(sample.alternatives[1].logprob - (6 - std::log(total))) < 1e-5);
  for (const float bad : {NAN, INFINITY}) {
    logits[1000] = bad;
    CHECK(HostSampler().sample(logits, {.token_count = 1001}).chosen.token < 0);
  }
}

}  // namespace rekindle::test
