#include "engine/draft/draft_windows.h"

#include <algorithm>
#include <utility>

namespace rekindle {

DraftWindows::DraftWindows(FeatureDraft& network)
    : network_(network), group_(network.shape().groups.at(kDraftWindowGroup)), pool_(group_.pages) {}

PageId DraftWindows::twin_of(PageId page) const {
  const auto found = by_page_.find(page);
  return found != by_page_.end() ? found->second->id : kNoPage;
}

PageId DraftWindows::kept_twin(PageId page) const {
  const auto found = by_page_.find(page);
  return found != by_page_.end() && found->second->is_kept ? found->second->id : kNoPage;
}

PageId DraftWindows::take(PageId page) {
  if (pool_.free_pages() == 0) page_taken((spare_.empty() ? kept_ : spare_).front().page);
  const PageId id = pool_.allocate();
  network_.abandon_page(kDraftWindowGroup, id);
  by_page_[page] = kept_.insert(kept_.end(), {id, page, true});
  return id;
}

void DraftWindows::mark(PageId page, bool is_kept) {
  const auto found = by_page_.find(page);
  if (found == by_page_.end()) return;
  Twins& to = is_kept ? kept_ : spare_;
  to.splice(to.end(), std::exchange(found->second->is_kept, is_kept) ? kept_ : spare_, found->second);
}

void DraftWindows::claim(const KvLease& lease, int position, int rows) {
  for (int index = position / kPageTokens; index < pages_for(position + rows); index++) {
    const PageId page = lease.tables[0][index];
    if (twin_of(page) != kNoPage) {
      mark(page, true);
      continue;
    }
    const PageId twin = take(page);
    // The page's earlier positions are lost, and their slots could hold anything.
    if (position > index * kPageTokens) {
      const std::vector<std::byte> zeros(network_.page_bytes(kDraftWindowGroup));
      network_.write_page(kDraftWindowGroup, twin, zeros.data());
    }
  }
}

DraftWindows::Table DraftWindows::table(const KvLease& lease, int position, int rows) const {
  std::vector twins(pages_for(position + rows), kNoPage);
  for (int index = pages_for(position + rows) - 1; index >= group_.retention.first_page(position); index--) {
    twins[index] = twin_of(lease.tables[0][index]);
    if (twins[index] == kNoPage) return {std::move(twins), index + 1};
  }
  return {std::move(twins), 0};
}

void DraftWindows::page_taken(PageId page) {
  const auto entry = by_page_.extract(page);
  if (!entry) return;
  pool_.release(entry.mapped()->id);
  (entry.mapped()->is_kept ? kept_ : spare_).erase(entry.mapped());
}

void DraftWindows::page_copied(PageId from, PageId to) {
  const PageId source = twin_of(from);
  if (source == kNoPage) return;
  mark(from, true);
  network_.copy_page(kDraftWindowGroup, source, take(to));
}

void DraftWindows::page_replaced(PageId ours, PageId cached) {
  if (twin_of(ours) == kNoPage) return;
  page_taken(cached);
  auto entry = by_page_.extract(ours);
  entry.key() = entry.mapped()->page = cached;
  by_page_.insert(std::move(entry));
}

// A twin that falls out of the window is not freed, since another sequence may share its page.
void DraftWindows::window_moved(const KvLease& lease, int before, int now) {
  const Retention& retention = group_.retention;
  for (int index = retention.first_page(before); index < pages_for(now); index++) {
    const auto keeps = [&](int resume_point) { return retention.keeps(resume_point, index); };
    mark(lease.tables[0][index], index >= retention.first_page(now) || std::ranges::any_of(lease.resume_points, keeps));
  }
}

}  // namespace rekindle
