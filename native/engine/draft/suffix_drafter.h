// Assumes that the text goes on as it did the last time that it ended like this.
#pragma once
#include <list>

#include "engine/draft/drafter.h"

namespace rekindle {

class SuffixDrafter final : public Drafter {
 public:
  explicit SuffixDrafter(int max_sessions) : max_sessions_(max_sessions) {}

  [[nodiscard]] int tokens_per_pass() const override { return most_tokens(); }
  [[nodiscard]] int most_tokens() const override { return 63; }
  void extend(std::span<Draft* const> drafts) override;

  // A session's replies outlast its prompts, from which clients drop reasoning and old turns.
  void remember_reply(const Sequence& sequence);
  void forget(SessionId session);

 private:
  struct History {
    SessionId session;
    std::vector<Token> replies;
  };

  void fill(Draft& draft) const;

  int max_sessions_;
  std::list<History> histories_;  // the least recently used first
};

}  // namespace rekindle
