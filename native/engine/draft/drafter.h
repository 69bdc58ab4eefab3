// A source of draft tokens. They decide how fast tokens come, and never which.
#pragma once
#include "engine/sequence.h"

namespace rekindle {

// The draft tokens for one sequence in one step. The first is for the token after the sequence's last.
struct Draft {
  // How its next token is chosen, or the one `ahead` of that. A sampled token uses the noise that the target will use,
  // so the two agree far more often than by chance.
  [[nodiscard]] SampleRequest request(int ahead, int token_count, bool sampled) const;
  // A negative token completes the draft instead. `logits` is called only if the request wants them.
  void add(DraftToken drafted, const std::function<std::vector<float>()>& logits);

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

// Adds a token to each draft, from the scored row of the network's last batch that has its index.
void add_draft_tokens(Network& network, std::span<Draft* const> rows, int token_count, bool sampled);

}  // namespace rekindle
