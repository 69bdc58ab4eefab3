#include "engine/draft/block_drafter.h"

namespace rekindle {

BlockDrafter::BlockDrafter(Dflash& network, int token_count)
    : network_(network), settings_(network.settings), picker_(network, token_count) {
  if (network.shape().groups.size() > kDraftWindowGroup) windows_.emplace(network);
}

void BlockDrafter::extend(std::span<Draft* const> drafts) {
  const BatchLimits& limits = network_.shape().limits;
  for (auto first = drafts.begin(), next = first; first != drafts.end(); first = next) {
    for (int rows = 0, scored = 0; next != drafts.end(); ++next) {
      rows += settings_.block_length, scored += (*next)->most;
      if (rows > limits.rows || scored > limits.scored_rows) break;
    }
    run_pass({first, next});
  }
  for (Draft* draft : drafts) draft->complete = true;
}

void BlockDrafter::run_pass(std::span<Draft* const> drafts) {
  // All claims come first, since one may take the twin of another sequence's page.
  for (const Draft* draft : drafts) {
    if (windows_) windows_->claim(draft->sequence->lease, draft->sequence->length() - 1, settings_.block_length);
  }
  Batch batch;
  std::vector<std::vector<PageId>> twins(drafts.size());
  std::vector<Draft*> scored;
  for (size_t index = 0; index < drafts.size(); index++) {
    const Sequence& sequence = *drafts[index]->sequence;
    const int first_row = static_cast<int>(batch.tokens.size());
    std::optional<Segment> block = block_of(sequence, first_row, twins[index]);
    if (!block) continue;
    batch.segments.push_back(std::move(*block));
    batch.tokens.push_back(sequence.tokens.back());
    batch.tokens.resize(first_row + settings_.block_length, settings_.mask_token);
    const int first_scored = first_row + (settings_.drafts_from_anchor ? 0 : 1);
    for (int i = 0; i < drafts[index]->most; i++) batch.scored_rows.push_back(first_scored + i);
    scored.push_back(drafts[index]);
  }
  if (scored.empty()) return;
  network_.forward(batch);
  picker_.pick(scored);
}

std::optional<Segment> BlockDrafter::block_of(const Sequence& sequence, int first_row,
                                              std::vector<PageId>& twins) const {
  const int position = sequence.length() - 1, rows = settings_.block_length;
  Segment block{first_row, rows, position, {sequence.lease.tables[0]}};
  if (network_.follows_rope_sections) block.rope_positions = sequence.rope_positions(position, rows);
  if (!windows_) return block;
  auto [table, lost_pages] = windows_->table(sequence.lease, position, rows);
  if (lost_pages > position / kPageTokens) return std::nullopt;
  block.page_tables.emplace_back(twins = std::move(table));
  if (lost_pages == 0) return block;

  // Attention takes the context to start behind the lost pages, and the rows still turn by their true positions.
  std::vector<RopePosition> rope_positions(rows);
  for (int row = 0; row < rows; row++) rope_positions[row] = block.rope_position(row);
  block.rope_positions = std::move(rope_positions);
  block.position -= lost_pages * kPageTokens;
  for (std::span<const PageId>& pages : block.page_tables) pages = pages.subspan(lost_pages);
  return block;
}

void BlockDrafter::settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> /*drafted*/) {
  if (kept.rows == 0) return;
  Segment context{kept.first_row, kept.rows, kept.position, {sequence.lease.tables[0]}};
  context.rope_positions = kept.rope_positions;
  std::vector<PageId> twins;
  if (windows_) {
    windows_->claim(sequence.lease, kept.position, kept.rows);
    context.page_tables.emplace_back(twins = windows_->table(sequence.lease, kept.position, kept.rows).twins);
  }
  network_.keep_features(context);
}

void BlockDrafter::page_taken(PageId page) {
  network_.abandon_page(0, page);
  if (windows_) windows_->page_taken(page);
}

void BlockDrafter::page_copied(PageId from, PageId to, int /*slots*/) {
  network_.copy_page(0, from, to);
  if (windows_) windows_->page_copied(from, to);
}

void BlockDrafter::page_replaced(PageId ours, PageId cached) {
  if (windows_) windows_->page_replaced(ours, cached);
}

void BlockDrafter::page_restored(PageId page, int slots) {
  if (windows_ && slots > 0) windows_->page_restored(page);
}

void BlockDrafter::window_moved(const KvLease& lease, int before, int now) {
  if (windows_) windows_->window_moved(lease, before, now);
}

int BlockDrafter::slots_held(PageId page) const { return !windows_ || window_twin(page) != kNoPage ? kPageTokens : 0; }

size_t BlockDrafter::window_twin_bytes() const { return windows_ ? network_.page_bytes(kDraftWindowGroup) : 0; }

PageId BlockDrafter::window_twin(PageId page) const { return windows_ ? windows_->kept_twin(page) : kNoPage; }

}  // namespace rekindle
