// A source of draft tokens. They decide how fast tokens come, and never which.
#pragma once
#include "engine/sequence.h"

namespace rekindle {

// The draft tokens for one sequence in one step. The first is for the token after the sequence's last.
struct Draft {
  Sequence* sequence;
  int most;
  std::vector<DraftToken> tokens{};
  bool complete = false;  // another pass would add nothing
};

// A drafter with KV keeps it in a store of its own, under the page ids of group 0. So it is shared, cached and evicted
// with the target's, and a prefix that is warm for one is warm for both.
class Drafter : public PageFollower {
 public:
  [[nodiscard]] virtual int tokens_per_pass() const = 0;
  [[nodiscard]] virtual int most_tokens() const = 0;
  // How many positions past the sequence's end the next pass writes to. They get pages first.
  [[nodiscard]] virtual int reach(const Draft& /*draft*/) const { return 0; }
  // How many earlier tokens it must still read before it can draft.
  [[nodiscard]] virtual int backlog(const Sequence& /*sequence*/) const { return 0; }

  // One pass. It adds tokens to each draft, or marks it as complete.
  virtual void extend(std::span<Draft* const> drafts) = 0;
  // After every step, for every sequence in it. `kept` is the part of its segment that stays.
  virtual void settle(const Sequence& /*sequence*/, const Segment& /*kept*/, std::span<const DraftToken> /*drafted*/) {}
};

// Adds a token for each scored row of the network's last batch; `rows` names the draft that each belongs to.
// A sampled draft token uses the noise that the target will use, so the two agree far more often than by chance.
void add_draft_tokens(Network& network, std::span<Draft* const> rows, int token_count, bool sampled);

}  // namespace rekindle
