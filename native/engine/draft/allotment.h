// Divides the spare rows of a step among drafts.
#pragma once
#include <functional>
#include <span>
#include <vector>

namespace rekindle {

// For each token of a draft, the chance that it and all before it are accepted.
using Survival = std::vector<float>;

struct Allotment {
  std::vector<int> counts;  // of each draft
  double worth = 0;         // comparable among allotments for one step
};

// Maximises the sum over all `requests` in the step of log(expected tokens / seconds(draft tokens in all)).
// For one request that is its speed. For several, one may only gain a larger factor than the others lose together.
Allotment allot(std::span<const Survival> drafts, int requests, int spare_rows,
                const std::function<double(int count)>& seconds);

}  // namespace rekindle
