// A DFlash draft: a few layers that draft a whole block of tokens from the target's residual stream.
// DFlash2 and DSpark are such drafts with a selector and with a Markov head.
#pragma once
#include "model/feature_draft.h"
#include "model/markov_head.h"
#include "model/selector.h"

namespace rekindle {

struct DflashSettings {
  Token mask_token;
  int block_length;  // the sequence's last token, then masks
  int draft_tokens;  // the most that are checked
  bool argmax;
  // Each row drafts the token behind its position. Otherwise each mask's row drafts the token at its position.
  bool drafts_from_anchor;
  std::vector<Token> head_tokens;  // the id of each row of a smaller head; empty with the target's head
};

class Dflash final : public FeatureDraft {
 public:
  // `layers` has borrowed the target's embedding. Neither of the two may have been loaded.
  Dflash(const Field& spec, std::unique_ptr<Decoder> layers, Decoder& target);
  void attach(Device& device) override;
  void forward(const Batch& batch) override;

  // These rows of the target's last batch become context. The segment has a table for each of the draft's groups.
  void keep_features(const Segment& segment);

  const DflashSettings settings;
  const bool follows_rope_sections;  // its rows turn by the time of the target's, which an image holds back
  std::optional<Selector> selector;
  std::optional<MarkovHead> markov_head;

 private:
  void store(const Batch& backlog) override { context_program_->run(backlog); }
  void store_context(Device& device) const;

  Later<Floats> features_, backlog_features_, context_;
  Input* scaled_;
  Norm feature_norm_, context_norm_;
  Linear projection_;
  std::unique_ptr<Program> context_program_;
};

}  // namespace rekindle
