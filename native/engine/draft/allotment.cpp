#include "engine/draft/allotment.h"

#include <algorithm>
#include <cmath>

namespace rekindle {

// Below this, the gain is smaller than the error in a row's price.
constexpr float kLeastChance = 0.05F;

Allotment allot(std::span<const Survival> drafts, int requests, int spare_rows,
                const std::function<double(int count)>& seconds) {
  struct Offer {
    double gain;
    size_t draft;
  };
  // Gains fall along a draft, so the best offers are always prefixes.
  std::vector<Offer> offers;
  for (size_t draft = 0; draft < drafts.size(); draft++) {
    double tokens = 1;
    for (const float chance : drafts[draft]) {
      if (chance < kLeastChance) break;
      offers.push_back({std::log1p(chance / tokens), draft});
      tokens += chance;
    }
  }
  std::ranges::stable_sort(offers, std::greater(), &Offer::gain);

  Allotment best{std::vector(drafts.size(), 0), -requests * std::log(seconds(0))};
  int taken = 0;
  double gain = 0;
  for (int count = 1; count <= spare_rows && count <= std::ssize(offers); count++) {
    gain += offers[count - 1].gain;
    const double worth = gain - requests * std::log(seconds(count));
    if (worth <= best.worth) continue;
    best.worth = worth;
    for (; taken < count; taken++) best.counts[offers[taken].draft]++;
  }
  return best;
}

}  // namespace rekindle
