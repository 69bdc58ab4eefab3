#include "model/feature_draft.h"

#include <algorithm>

namespace rekindle {

constexpr int kBacklogRows = 32;

int FeatureDraft::add_to_backlog(const Segment& segment, std::span<const Token> tokens) {
  if (std::ssize(backlog_.tokens) + segment.rows > shape().limits.rows) store_backlog();
  const int first_row = static_cast<int>(backlog_.tokens.size());
  for (int group = 0; group < std::ssize(shape().groups); group++) {
    const auto table = segment.page_tables[group].first(pages_for(segment.position + segment.rows));
    pages_.push_back({backlog_.segments.size(), group, {table.begin() + segment.position / kPageTokens, table.end()}});
  }
  backlog_.segments.push_back({first_row, segment.rows, segment.position, {}});
  backlog_.segments.back().rope_positions = segment.rope_positions;
  backlog_.tokens.insert(backlog_.tokens.end(), tokens.begin(), tokens.end());
  return first_row;
}

void FeatureDraft::store_long_backlog() {
  if (std::ssize(backlog_.tokens) >= kBacklogRows) store_backlog();
}

void FeatureDraft::store_backlog() {
  if (pages_.empty()) return;
  for (auto& [index, group, ids] : pages_) {
    Segment& segment = backlog_.segments[index];
    ids.insert(ids.begin(), segment.position / kPageTokens, kNoPage);
    segment.page_tables.emplace_back(ids);
  }
  store(backlog_);
  backlog_ = {};
  pages_.clear();
}

// The backlog is stored first, or the next owner's rows and the old ones would go to one page in one batch.
void FeatureDraft::abandon_page(int group, PageId page) {
  const auto has_page = [&](const Pages& pages) {
    return pages.group == group && std::ranges::count(pages.ids, page) > 0;
  };
  if (std::ranges::any_of(pages_, has_page)) store_backlog();
}

void FeatureDraft::copy_page(int group, PageId from, PageId to) {
  store_backlog();
  layers_->copy_page(group, from, to);
}

void FeatureDraft::read_page(int group, PageId page, std::byte* out) {
  abandon_page(group, page);
  layers_->read_page(group, page, out);
}

}  // namespace rekindle
