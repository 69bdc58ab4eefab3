// Drafts with an assistant, a token for each pass. It has no KV, so there is nothing to prefill, cache or save.
#pragma once
#include "engine/draft/drafter.h"
#include "model/assistant.h"

namespace rekindle {

class AssistantDrafter final : public Drafter {
 public:
  AssistantDrafter(Assistant& assistant, int token_count) : assistant_(assistant), token_count_(token_count) {}

  [[nodiscard]] int tokens_per_pass() const override { return 1; }
  [[nodiscard]] int most_tokens() const override { return 16; }
  void extend(std::span<Draft* const> drafts) override;
  void settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> drafted) override;

 private:
  // The target's hidden row from which a request's last token was chosen. It lasts until the target's next step.
  struct HiddenRow {
    RequestId request;
    int target_row;
  };

  Assistant& assistant_;
  int token_count_;
  std::vector<HiddenRow> rows_;  // the index of each is its slot in the assistant
};

}  // namespace rekindle
