// Drafts a whole block in one pass of a DFlash draft.
#pragma once
#include "engine/draft/block_picker.h"
#include "engine/draft/draft_windows.h"

namespace rekindle {

class BlockDrafter final : public Drafter {
 public:
  BlockDrafter(Dflash& network, int token_count);

  [[nodiscard]] int tokens_per_pass() const override { return settings_.draft_tokens; }
  [[nodiscard]] int most_tokens() const override { return settings_.draft_tokens; }
  [[nodiscard]] int reach(const Draft& /*draft*/) const override { return settings_.block_length - 1; }
  void extend(std::span<Draft* const> drafts) override;
  // Features cannot be had again from the target's KV, so they are kept in every step, whoever drafts.
  void settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> drafted) override;

  void page_taken(PageId page) override;
  void page_copied(PageId from, PageId to, int slots) override;
  void page_replaced(PageId ours, PageId cached) override;
  void page_restored(PageId page, int slots) override;
  void window_moved(const KvLease& lease, int before, int now) override;
  [[nodiscard]] Network* twins() const override { return &network_; }
  [[nodiscard]] int slots_held(PageId page) const override;
  [[nodiscard]] size_t window_twin_bytes() const override;
  [[nodiscard]] PageId window_twin(PageId page) const override;

 private:
  // The drafts' blocks fit in one batch.
  void run_pass(std::span<Draft* const> drafts);
  // Nothing if the block has no pages. `twins` receives the table of the window group, and must outlive the segment.
  std::optional<Segment> block_of(const Sequence& sequence, int first_row, std::vector<PageId>& twins) const;

  Dflash& network_;
  const DflashSettings& settings_;
  const BlockPicker picker_;
  std::optional<DraftWindows> windows_;  // if the draft has sliding layers
};

}  // namespace rekindle
