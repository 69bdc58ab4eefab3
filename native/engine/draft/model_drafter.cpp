#include "engine/draft/model_drafter.h"

#include <algorithm>

namespace rekindle {

// A shorter piece of prompt rides along with the first draft token.
constexpr int kWorthAPass = 8;

void ModelDrafter::page_taken(PageId page) {
  if (page >= std::ssize(slots_read_)) slots_read_.resize(page + 1);
  slots_read_[page] = 0;
}

void ModelDrafter::page_copied(PageId from, PageId to, int slots) {
  network_.copy_page(0, from, to);
  slots_read_[to] = std::min(slots_read_[from], slots);
}

int ModelDrafter::first_unread(const Sequence& sequence) const {
  int position = 0;
  for (const PageId page : sequence.lease.tables[0]) {
    position += slots_read_[page];
    if (slots_read_[page] < kPageTokens) break;
  }
  return std::min(position, sequence.length() - 1);
}

int ModelDrafter::backlog(const Sequence& sequence) const { return sequence.length() - 1 - first_unread(sequence); }

void ModelDrafter::mark_read(const Sequence& sequence, int begin, int end) {
  for (int page = begin / kPageTokens; begin < end && page < pages_for(end); page++) {
    int& slots = slots_read_[sequence.lease.tables[0][page]];
    slots = std::max(slots, std::min(kPageTokens, end - page * kPageTokens));
  }
}

// Equal tokens give equal bits, so any sequence that holds a cached page may fill it in.
void ModelDrafter::add_rows(Batch& batch, const Sequence& sequence, std::span<const DraftToken> drafted, int begin,
                            int end) {
  batch.segments.push_back({static_cast<int>(batch.tokens.size()), end - begin, begin, {sequence.lease.tables[0]}});
  for (int at = begin; at < end; at++)
    batch.tokens.push_back(at < sequence.length() ? sequence.input_at(at) : drafted[at - sequence.length()].token);
  mark_read(sequence, begin, std::min(end, sequence.length()));
}

// All rows stay. Those of rejected draft tokens are never marked as read, and later rows overwrite them.
void ModelDrafter::read(const Batch& batch) {
  network_.forward(batch);
  for (const Segment& segment : batch.segments) network_.commit(segment);
}

void ModelDrafter::extend(std::span<Draft* const> drafts) {
  // Before any page is marked, or a sequence would rely on rows that another has yet to compute.
  std::vector<int> begins;
  for (const Draft* draft : drafts) {
    const int count = static_cast<int>(draft->tokens.size());
    begins.push_back(count == 0 ? first_unread(*draft->sequence) : draft->sequence->length() + count - 1);
  }
  Batch batch;
  std::vector<Draft*> scored;
  std::vector<PageId> first_pages;
  for (size_t i = 0; i < drafts.size(); i++) {
    const Sequence& sequence = *drafts[i]->sequence;
    const int begin = begins[i], wanted = sequence.length() + reach(*drafts[i]);
    const auto others = static_cast<int>(batch.tokens.size() + drafts.size() - i - 1);
    const int end = std::min(wanted, begin + network_.shape().limits.rows - others);
    const PageId page = sequence.lease.tables[0][begin / kPageTokens];
    const bool taken = std::ranges::count(first_pages, page) > 0;
    drafts[i]->complete = taken || end < wanted;
    if (taken) continue;
    first_pages.push_back(page);
    add_rows(batch, sequence, drafts[i]->tokens, begin, end);
    if (drafts[i]->complete) continue;
    batch.scored_rows.push_back(static_cast<int>(batch.tokens.size()) - 1);
    scored.push_back(drafts[i]);
  }
  read(batch);
  add_draft_tokens(network_, scored, token_count_, true);
}

void ModelDrafter::settle(const Sequence& sequence, const Segment& kept, std::span<const DraftToken> drafted) {
  // It has read each draft token but the last.
  int end = kept.position + 1;
  for (size_t i = 0; i + 1 < drafted.size() && end < sequence.length() && drafted[i].token == sequence.tokens[end]; i++)
    end++;
  mark_read(sequence, kept.position + 1, end);

  // A prompt is read chunk by chunk beside the target, since all of it at once would hold up other requests.
  if (kept.position >= sequence.prompt_length() || !sequence.may_draft_after(sequence.prompt_length() + 1)) return;
  const int begin = first_unread(sequence);
  end = std::min(kept.position + kept.rows, begin + network_.shape().limits.rows);
  if (end - begin < kWorthAPass) return;
  Batch batch;
  add_rows(batch, sequence, {}, begin, end);
  read(batch);
}

}  // namespace rekindle
