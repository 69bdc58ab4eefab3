// Picks the draft tokens from the rows of a DFlash pass: each row alone, along DFlash2's selector or along DSpark's
// Markov head.
#pragma once
#include "engine/draft/drafter.h"
#include "model/dflash.h"

namespace rekindle {

class BlockPicker {
 public:
  BlockPicker(Dflash& network, int token_count) : network_(network), token_count_(token_count) {}

  // The network's last pass has scored `Draft::most` rows for each of these, in order.
  void pick(std::span<Draft* const> drafts) const;

 private:
  void pick_each_row(std::span<Draft* const> drafts) const;
  void pick_by_selector(std::span<Draft* const> drafts, Selector& selector) const;
  void pick_by_markov_head(std::span<Draft* const> drafts, MarkovHead& head) const;

  [[nodiscard]] SampleRequest request_for(const Draft& draft, int ahead) const;
  // For all scored rows.
  [[nodiscard]] std::vector<SampleRequest> requests_for(std::span<Draft* const> drafts) const;
  // From a row of the head to the target's id.
  [[nodiscard]] Token token_of(const Sample& sample) const;

  Dflash& network_;
  int token_count_;
};

}  // namespace rekindle
