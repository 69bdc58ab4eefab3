// The KV of a draft's sliding layers. Its store is far smaller than the target's, so only some pages of the target's
// first group have a twin in it. A missing twin shortens the draft's context, and never makes a prefix colder.
#pragma once
#include <list>
#include <unordered_map>

#include "engine/cache/kv_cache.h"
#include "model/feature_draft.h"

namespace rekindle {

class DraftWindows {
 public:
  explicit DraftWindows(FeatureDraft& network);

  // Gives a twin to each page that these positions are about to be stored in.
  void claim(const KvLease& lease, int position, int rows);

  struct Table {
    std::vector<PageId> twins;  // of the lease's pages, up to that of the last row
    int lost_pages;             // the window reaches into these first pages, and the last of them has no twin
  };
  [[nodiscard]] Table table(const KvLease& lease, int position, int rows) const;

  // The twin of a page that lies in the window behind a sequence's end or one of its resume points, or kNoPage.
  [[nodiscard]] PageId kept_twin(PageId page) const;

  // As those of a PageFollower.
  void page_taken(PageId page);
  void page_copied(PageId from, PageId to);
  void page_replaced(PageId ours, PageId cached);
  void page_restored(PageId page) { take(page); }
  void window_moved(const KvLease& lease, int before, int now);

 private:
  struct Twin {
    PageId id;
    PageId page;
    bool is_kept;
  };
  using Twins = std::list<Twin>;

  [[nodiscard]] PageId twin_of(PageId page) const;
  // When the store is full, a spare twin gives way, or else the kept one that was used least recently.
  PageId take(PageId page);
  void mark(PageId page, bool is_kept);

  FeatureDraft& network_;
  const PageGroup group_;
  PagePool pool_;
  Twins kept_, spare_;  // the least recently marked first
  std::unordered_map<PageId, Twins::iterator> by_page_;
};

}  // namespace rekindle
