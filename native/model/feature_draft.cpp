#include "model/feature_draft.h"

#include <algorithm>

namespace rekindle {

constexpr int kBacklogRows = 32;

int FeatureDraft::add_to_backlog(const Segment& segment, std::span<const Token> tokens) {
  if (std::ssize(backlog_.tokens) + segment.rows > shape().limits.rows) store_backlog();
  const int first_row = static_cast<int>(backlog_.tokens.size());
  const auto table = segment.page_tables[0].begin();
  pages_.emplace_back(table + segment.position / kPageTokens, table + pages_for(segment.position + segment.rows));
  backlog_.segments.push_back({first_row, segment.rows, segment.position, {}, {}, segment.rope_positions});
  backlog_.tokens.insert(backlog_.tokens.end(), tokens.begin(), tokens.end());
  return first_row;
}

void FeatureDraft::store_long_backlog() {
  if (std::ssize(backlog_.tokens) >= kBacklogRows) store_backlog();
}

void FeatureDraft::store_backlog() {
  if (pages_.empty()) return;
  for (size_t index = 0; index < pages_.size(); index++) {
    Segment& segment = backlog_.segments[index];
    pages_[index].insert(pages_[index].begin(), segment.position / kPageTokens, kNoPage);
    segment.page_tables = {pages_[index]};
  }
  store(backlog_);
  backlog_ = {};
  pages_.clear();
}

// The backlog is stored first, or the next owner's rows and the old ones would go to one page in one batch.
void FeatureDraft::abandon_page(PageId page) {
  if (std::ranges::any_of(pages_, [&](const auto& pages) { return std::ranges::count(pages, page) > 0; }))
    store_backlog();
}

void FeatureDraft::copy_page(int group, PageId from, PageId to) {
  store_backlog();
  layers_->copy_page(group, from, to);
}

void FeatureDraft::read_page(int group, PageId page, std::byte* out) {
  abandon_page(page);
  layers_->read_page(group, page, out);
}

}  // namespace rekindle
