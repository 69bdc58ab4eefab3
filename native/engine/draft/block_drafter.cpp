#include "engine/draft/block_drafter.h"

namespace rekindle {

void BlockDrafter::extend(std::span<Draft* const> drafts) {
  const BatchLimits& limits = network_.shape().limits;
  for (auto next = drafts.begin(); next != drafts.end();) {
    Batch batch;
    std::vector<Draft*> scored;
    const auto fits = [&](const Draft& draft) {
      return std::ssize(batch.tokens) + settings_.block_length <= limits.rows &&
             std::ssize(scored) + draft.most <= limits.scored_rows;
    };
    for (; next != drafts.end() && fits(**next); ++next) {
      const Sequence& sequence = *(*next)->sequence;
      const int first_row = static_cast<int>(batch.tokens.size());
      batch.segments.push_back({first_row, settings_.block_length, sequence.length() - 1, {sequence.lease.tables[0]}});
      batch.tokens.push_back(sequence.tokens.back());
      batch.tokens.resize(first_row + settings_.block_length, settings_.mask_token);
      // A mask's row predicts the token at its own position.
      for (int i = 1; i <= (*next)->most; i++) {
        batch.scored_rows.push_back(first_row + i);
        scored.push_back(*next);
      }
    }
    network_.forward(batch);
    add_draft_tokens(network_, scored, token_count_, !settings_.argmax);
  }
  for (Draft* draft : drafts) draft->complete = true;
}

}  // namespace rekindle
