// The rule by which a group of KV pages is kept. The memory plan, the cache and the disk all ask it.
#pragma once
#include <algorithm>
#include <functional>
#include <span>

#include "device/batch.h"

namespace rekindle {

class Retention {
 public:
  // Every position is kept.
  static Retention full() { return Retention(0); }
  // Only the last positions are, behind a sequence's end and behind its resume points.
  static Retention window(int positions) { return Retention(positions); }

  [[nodiscard]] bool is_full() const { return window_ == 0; }
  // Saved KV is filed under it.
  [[nodiscard]] int id() const { return window_; }

  // The oldest page that a sequence needs to go on from `position`.
  [[nodiscard]] int first_page(int position) const { return first_visible(position, window_) / kPageTokens; }
  // The most pages that a sequence of this length holds at once, when a step adds up to `step_rows` positions.
  [[nodiscard]] int held_pages(int length, int step_rows) const {
    return is_full() ? pages_for(length) : std::min(pages_for(length), pages_for(window_ + step_rows) + 1);
  }
  // A later prompt may part from this one at a resume point, or a few tokens of framing before it.
  [[nodiscard]] bool keeps(int resume_point, int page) const {
    return page < pages_for(resume_point) && page >= first_page(resume_point - kPageTokens / 2);
  }

 private:
  explicit Retention(int window) : window_(window) {}

  int window_;
};

// The last position up to `wanted` from which a sequence can go on, where full groups have all pages up to there.
// `has(group, page)` answers for the others. The search ends once it is down to `good_enough`.
inline int last_resume_position(std::span<const Retention> groups, int wanted, int good_enough,
                                const std::function<bool(int group, int page)>& has) {
  for (int page = pages_for(wanted) - 1; page >= 0 && wanted > good_enough; page--) {
    for (int group = 0; group < std::ssize(groups) && page < pages_for(wanted); group++) {
      const Retention& retention = groups[group];
      if (!retention.is_full() && page >= retention.first_page(wanted) && !has(group, page))
        wanted = page * kPageTokens;
    }
  }
  return wanted;
}

}  // namespace rekindle
