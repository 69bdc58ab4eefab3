// Drafts with a smaller model that has the target's vocabulary, a token for each pass.
#pragma once
#include "engine/draft/drafter.h"

namespace rekindle {

// It reads the reply only when it is asked to draft, so it costs nothing while it is not.
class ModelDrafter final : public Drafter {
 public:
  // `network` has one page group, as large as the target's first.
  ModelDrafter(Network& network, int token_count) : network_(network), token_count_(token_count) {}

  [[nodiscard]] int tokens_per_pass() const override { return 1; }
  [[nodiscard]] int most_tokens() const override { return 16; }
  [[nodiscard]] int reach(const Draft& draft) const override { return static_cast<int>(draft.tokens.size()); }
  [[nodiscard]] int backlog(const Sequence& sequence) const override;
  void extend(std::span<Draft* const> drafts) override;
  void settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> drafted) override;

  void page_taken(PageId page) override;
  void page_copied(PageId from, PageId to, int slots) override;
  [[nodiscard]] Network* twins() const override { return &network_; }
  [[nodiscard]] int slots_held(PageId page) const override { return slots_read_[page]; }
  void page_restored(PageId page, int slots) override { slots_read_[page] = slots; }

 private:
  // The first position that it has not read, or else the sequence's last.
  [[nodiscard]] int first_unread(const Sequence& sequence) const;
  void mark_read(const Sequence& sequence, int begin, int end);
  void read(const Batch& batch);
  void add_rows(Batch& batch, const Sequence& sequence, std::span<const DraftToken> drafted, int begin, int end);

  Network& network_;
  int token_count_;
  std::vector<int> slots_read_;  // of each page, from its first
};

}  // namespace rekindle
