// Drafts a whole block in one pass of a DFlash draft.
#pragma once
#include "engine/draft/drafter.h"
#include "model/dflash.h"

namespace rekindle {

class BlockDrafter final : public Drafter {
 public:
  BlockDrafter(Dflash& network, int token_count)
      : network_(network), settings_(network.settings), token_count_(token_count) {}

  [[nodiscard]] int tokens_per_pass() const override { return settings_.draft_tokens; }
  [[nodiscard]] int most_tokens() const override { return settings_.draft_tokens; }
  [[nodiscard]] int reach(const Draft& /*draft*/) const override { return settings_.block_length - 1; }
  void extend(std::span<Draft* const> drafts) override;

  // Features cannot be had again from the target's KV, so they are kept in every step, whoever drafts.
  void settle(const Sequence& /*sequence*/, const Segment& kept, std::span<const DraftToken> /*drafted*/) override {
    network_.keep_features({kept.first_row, kept.rows, kept.position, kept.page_tables});
  }
  void page_taken(PageId page) override { network_.abandon_page(page); }
  void page_copied(PageId from, PageId to, int /*slots*/) override { network_.copy_page(0, from, to); }
  [[nodiscard]] Network* twins() const override { return &network_; }

 private:
  Dflash& network_;
  const DflashSettings& settings_;
  int token_count_;
};

}  // namespace rekindle
