// Drafts with the MTP head of the target's own checkpoint, a token for each pass.
#pragma once
#include "engine/draft/drafter.h"
#include "model/mtp.h"

namespace rekindle {

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(Mtp& head, int token_count) : head_(head), token_count_(token_count) {}

  [[nodiscard]] int tokens_per_pass() const override { return 1; }
  [[nodiscard]] int most_tokens() const override { return 16; }
  [[nodiscard]] int reach(const Draft& draft) const override { return static_cast<int>(draft.tokens.size()); }
  void extend(std::span<Draft* const> drafts) override;
  // Hidden rows cannot be had again from the target's KV, so they are kept in every step, whoever drafts.
  void settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> drafted) override;

  void page_taken(PageId page) override { head_.abandon_page(0, page); }
  void page_copied(PageId from, PageId to, int /*slots*/) override { head_.copy_page(0, from, to); }
  [[nodiscard]] Network* twins() const override { return &head_; }

  void state_cleared(StateId id) override { head_.clear_state(id); }
  void state_copied(StateId from, StateId to) override { head_.copy_state(from, to); }
  [[nodiscard]] Floats* state_rows() const override { return &head_.hidden_rows(); }

 private:
  Mtp& head_;
  int token_count_;
};

}  // namespace rekindle
