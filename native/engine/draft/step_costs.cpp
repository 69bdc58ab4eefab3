#include "engine/draft/step_costs.h"

#include <algorithm>
#include <cmath>

namespace rekindle {
namespace {

// Widths that were never tried are taken to be cheap, or they never would be. This is a row's share of a step.
constexpr double kHopefulSlope = 0.04;
// For the same reason, the price of a width that is not in use sinks by this share at each step.
constexpr double kDiscount = 0.0005;
// Kernels take rows in groups, so up to here a width costs what the next knot does.
constexpr int kLastStair = 32;
constexpr double kMostEvidence = 8, kEvidenceKept = 0.99;

}  // namespace

int StepCosts::knot_for(int rows) {
  int knot = 0;
  while (knot + 1 < kCount && kKnots[knot] < rows) knot++;
  return knot;
}

double StepCosts::curve_at(int rows) const {
  if (rows <= kLastStair) return curve_[knot_for(rows)];
  if (rows >= kKnots.back()) return curve_.back() * rows / kKnots.back();
  int low = 0;
  while (kKnots[low + 1] <= rows) low++;
  return std::lerp(curve_[low], curve_[low + 1], 1.0 * (rows - kKnots[low]) / (kKnots[low + 1] - kKnots[low]));
}

void StepCosts::observe(int rows, double seconds) {
  seconds = std::max(seconds, 1e-9);
  const int knot = knot_for(rows);
  if (knot != last_knot_ && is_known()) {
    // Another process can make a step take any time, so a known price rises only by degrees, and a new one is at most
    // that of a narrower step, row for row.
    int below = std::max(knot - 1, 0);
    while (below > 0 && evidence_[below] == 0) below--;
    const bool is_new = evidence_[knot] == 0 && knot > 0;
    const double most = is_new ? curve_[below] * kKnots[knot] / kKnots[below] / curve_[knot] : 1.5;
    const double error = std::min(seconds / this->seconds(rows), most);
    curve_[knot] *= std::pow(error, 1 / (1 + evidence_[knot]));
  }
  if (knot != last_knot_ || evidence_[knot] < 1) evidence_[knot] = std::min(evidence_[knot] + 1, kMostEvidence);
  last_knot_ = knot;
  for (int other = 0; other < kCount; other++) {
    if (other != knot && evidence_[other] > 0.01) evidence_[other] *= kEvidenceKept;
    if (other > knot) curve_[other] = std::lerp(curve_[other], curve_[knot], kDiscount);
  }
  fill_unmeasured();

  recent_scales_[observations_++ % std::ssize(recent_scales_)] = seconds / curve_at(rows);
  auto sorted = recent_scales_;
  std::sort(sorted.begin(), sorted.end());
  const auto filled = std::min<long long>(observations_, std::ssize(sorted));
  scale_ = sorted[sorted.size() - 1 - filled / 2];
}

void StepCosts::fill_unmeasured() {
  for (int knot = 1; knot < kCount; knot++) {
    if (evidence_[knot] > 0) continue;
    int high = knot + 1;
    while (high < kCount && evidence_[high] == 0) high++;
    const int low = knot - 1;
    const double slope = high < kCount ? (curve_[high] - curve_[low]) / (kKnots[high] - kKnots[low])
                                       : std::max(kHopefulSlope * curve_[0], (curve_[low] - curve_[0]) / kKnots[low]);
    curve_[knot] = curve_[low] + slope * (kKnots[knot] - kKnots[low]);
  }
}

}  // namespace rekindle
