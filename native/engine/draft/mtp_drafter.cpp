#include "engine/draft/mtp_drafter.h"

namespace rekindle {

void MtpDrafter::extend(std::span<Draft* const> drafts) {
  Batch batch;
  for (const Draft* draft : drafts) {
    const Sequence& sequence = *draft->sequence;
    const int row = static_cast<int>(batch.tokens.size()), position = sequence.length() - 1 + reach(*draft);
    const bool is_first = draft->tokens.empty();
    batch.tokens.push_back(is_first ? sequence.tokens.back() : draft->tokens.back().token);
    batch.segments.push_back(
        {row, 1, position, {sequence.lease.tables[0]}, {sequence.lease.state.id, is_first ? 1 : 0}});
    if (head_.shape().has_rope_sections) batch.segments.back().rope_positions = sequence.rope_positions(position, 1);
    batch.scored_rows.push_back(row);
  }
  head_.forward(batch);
  add_draft_tokens(head_, drafts, token_count_, true);
}

void MtpDrafter::settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> /*drafted*/) {
  std::vector<Token> tokens(kept.rows);
  for (int row = 0; row < kept.rows; row++) tokens[row] = sequence.input_at(kept.position + row);
  std::vector<Mtp::Supplied> images;
  sequence.for_each_image_run(kept, [&](int row, std::span<const float> values) { images.push_back({row, values}); });
  head_.keep(kept, tokens, images);
}

}  // namespace rekindle
