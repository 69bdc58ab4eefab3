#include "engine/draft/assistant_drafter.h"

#include <algorithm>

namespace rekindle {

void AssistantDrafter::extend(std::span<Draft* const> drafts) {
  Batch batch;
  std::vector<Assistant::Origin> origins;
  std::vector<Draft*> scored;
  for (Draft* draft : drafts) {
    const Sequence& sequence = *draft->sequence;
    const auto hidden = std::ranges::find(rows_, sequence.request.id, &HiddenRow::request);
    // A request that has just resumed has none until its next step.
    draft->complete = hidden == rows_.end();
    if (draft->complete) continue;
    const bool is_first = draft->tokens.empty();
    const int row = static_cast<int>(scored.size()), position = sequence.length() - 1;
    origins.push_back(
        {static_cast<int>(hidden - rows_.begin()), is_first ? std::optional(hidden->target_row) : std::nullopt});
    batch.tokens.push_back(is_first ? sequence.tokens.back() : draft->tokens.back().token);
    // Every row of a draft turns by the position of the sequence's last token, and sees only the positions before it.
    batch.segments.push_back({row, 1, position - 1, {sequence.lease.tables.begin(), sequence.lease.tables.end()}});
    batch.segments.back().rope_positions = {{position, position, position}};
    batch.scored_rows.push_back(row);
    scored.push_back(draft);
  }
  if (scored.empty()) return;
  assistant_.forward(batch, origins);
  add_draft_tokens(assistant_.layers, scored, token_count_, true);
}

void AssistantDrafter::settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> /*drafted*/) {
  // The segments of a step settle in order.
  if (kept.first_row == 0) rows_.clear();
  if (kept.rows == 0 || kept.position + kept.rows != sequence.length() - 1) return;
  if (const std::optional<int> row = assistant_.target.row_before_head(kept.first_row + kept.rows - 1))
    rows_.push_back({sequence.request.id, *row});
}

}  // namespace rekindle
