// A DFlash draft: a few layers that draft a whole block of tokens from the target's residual stream.
#pragma once
#include "model/feature_draft.h"

namespace rekindle {

struct DflashSettings {
  Token mask_token;
  int block_length;  // the sequence's last token, then masks
  int draft_tokens;  // the most that are checked
  bool argmax;
};

class Dflash final : public FeatureDraft {
 public:
  // `layers` has borrowed the target's embedding and head. Neither of the two may have been loaded.
  Dflash(const Field& spec, std::unique_ptr<Decoder> layers, Decoder& target);
  void attach(Device& device) override;
  void forward(const Batch& batch) override;

  // These rows of the target's last batch become context. The segment has a table for each of the draft's groups.
  void keep_features(const Segment& segment);

  const DflashSettings settings;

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
