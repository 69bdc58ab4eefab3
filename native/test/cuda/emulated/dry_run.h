// The whole engine in a real model's shapes, on a described card that runs no kernel body.
#pragma once
#include <algorithm>
#include <array>

#include "test/cuda/emulated/changed_card.h"
#include "test/random_model.h"

namespace rekindle::test {

inline constexpr std::array kDescribedCards{"rtx-3090", "rtx-5090", "h100", "dgx-spark"};

// The card is a described one, and dry, for as long as this lives. Three in four sampled tokens are 0, so a drafter
// is often right, and not always.
class DryCard : public ChangedCard {
 public:
  explicit DryCard(const std::string& name);
};

// A model of real_shapes.h.
std::unique_ptr<Runtime> load_dry(const std::string& shape, LoadOptions options = {});

inline bool is_as_planned(size_t allocated, const CardReport& plan) {
  return std::max(allocated, plan.bytes()) - std::min(allocated, plan.bytes()) <= plan.bytes() / 50;
}

// The figures of one conversation, which begin once the model is loaded.
struct DryReport {
  size_t loaded_bytes = 0;
  size_t peak_bytes = 0;
  int allocations = 0;
  int graphs_built = 0;
  int graphs_refused = 0;
  int most_waits = 0;  // in one step of up to four requests
  int64_t steps = 0;
  int depth = 0;  // that the conversation reached
  int generated_tokens = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  double seconds = 0;  // on the emulator's clock
};

// An agent's turns, with tool results of all sizes and side requests, until the context or `most_depth` is reached.
DryReport converse(Runtime& runtime, int most_depth);

}  // namespace rekindle::test
