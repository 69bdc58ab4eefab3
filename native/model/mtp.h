// A multi-token prediction head: one layer that drafts the token after the next, from that next token's embedding and
// the target's hidden row, which is its stream behind the final norm.
#pragma once
#include "model/feature_draft.h"

namespace rekindle {

// A position needs the hidden row of the one before it, so that row is kept under the id of each recurrent state.
class Mtp final : public FeatureDraft {
 public:
  // Neither `layers` nor the target may have been loaded.
  Mtp(const Field& spec, std::unique_ptr<Decoder> layers, Decoder& target);
  void attach(Device& device) override;

  struct Supplied {
    int first_row;  // within the segment
    std::span<const float> values;
  };
  // These rows of the target's last batch become context.
  void keep(const Segment& segment, std::span<const Token> tokens, std::span<const Supplied> images);

  // Each segment is one scored row, with the id of its sequence's state. If that row is certain, it follows the
  // target's last. Otherwise it follows the row that the last pass had for that state.
  void forward(const Batch& batch) override;

  void clear_state(StateId id) override { hidden_->write(id, std::vector<float>(hidden_->width)); }
  void copy_state(StateId from, StateId to) override { hidden_->copy_rows(to, *hidden_, from, 1); }
  [[nodiscard]] Floats& hidden_rows() const { return *hidden_; }

 private:
  void store(const Batch& backlog) override { layers_->forward(backlog); }
  void mix_input(Floats& embeddings) const;

  const Decoder& target_;
  Device* device_ = nullptr;
  Later<Floats> target_rows_, own_rows_;  // the hidden rows of the last passes
  Later<Floats> previous_;                // for each row of the next pass, the hidden row before it
  Input* joined_;
  Norm embedding_norm_, hidden_norm_;
  Linear projection_;
  std::unique_ptr<Floats> hidden_, drafted_;  // for each state: the target's last hidden row, and the head's own
};

}  // namespace rekindle
