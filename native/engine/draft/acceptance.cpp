#include "engine/draft/acceptance.h"

#include <algorithm>

namespace rekindle {
namespace {

// A prior counts as the draft tokens that it takes to see this many misses, since a short run of hits cannot tell a
// chance of 0.95 from one of 0.99, and the best length hangs on that.
constexpr float kPriorMisses = 1.5F, kLeastPriorWeight = 4, kMostPriorWeight = 48;
// High enough for a new drafter to get its turn.
constexpr float kForecastPrior = 0.6F;

int band_of(float confidence) {
  constexpr std::array<float, HitRates::kBands - 1> kEdges{0.2F, 0.3F, 0.45F, 0.55F, 0.65F, 0.75F, 0.85F, 0.92F};
  return static_cast<int>(std::upper_bound(kEdges.begin(), kEdges.end(), confidence) - kEdges.begin());
}

}  // namespace

void HitRates::add(int kind, bool hit) {
  hits_[kind] = hits_[kind] * keep_ + (hit ? 1.F : 0.F);
  tries_[kind] = tries_[kind] * keep_ + 1;
}

float HitRates::estimate(int kind, float prior) const {
  const float weight = std::max(kPriorMisses / std::max(1 - prior, kPriorMisses / kMostPriorWeight), kLeastPriorWeight);
  return (hits_[kind] + weight * prior) / (tries_[kind] + weight);
}

float DraftRecord::chance(const DraftToken& drafted, const HitRates& overall) const {
  const int band = band_of(drafted.confidence);
  return recent_.estimate(band, overall.estimate(band, drafted.confidence));
}

float DraftRecord::forecast(bool first, const HitRates& overall) const {
  const int kind = first ? HitRates::kFirst : HitRates::kLater;
  return recent_.estimate(kind, overall.estimate(kind, kForecastPrior));
}

void DraftRecord::expect(std::span<const DraftToken> drafted, int position) {
  drafted_.assign(drafted.begin(), drafted.end());
  judged_ = 0;
  position_ = position;
}

void DraftRecord::judge(std::span<const Token> tokens, HitRates& overall) {
  for (; judged_ < drafted_.size() && position_ + judged_ < tokens.size(); judged_++) {
    const bool hit = drafted_[judged_].token == tokens[position_ + judged_];
    for (HitRates* rates : {&recent_, &overall}) {
      rates->add(band_of(drafted_[judged_].confidence), hit);
      rates->add(judged_ == 0 ? HitRates::kFirst : HitRates::kLater, hit);
    }
    if (!hit) drafted_.clear();
  }
}

}  // namespace rekindle
