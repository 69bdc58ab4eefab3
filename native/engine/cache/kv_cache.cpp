#include "engine/cache/kv_cache.h"

#include <algorithm>
#include <set>
#include <utility>

namespace rekindle {
namespace {

std::vector<PagePool> pools_for(const std::vector<PageGroup>& groups) {
  std::vector<PagePool> pools;
  pools.reserve(groups.size());
  for (const PageGroup& group : groups) pools.emplace_back(group.pages);
  return pools;
}

std::vector<PageId> pages_at(const KvLease& lease, int page) {
  std::vector<PageId> pages;
  pages.reserve(lease.tables.size());
  for (const std::vector<PageId>& table : lease.tables) pages.push_back(table[page]);
  return pages;
}

void move_to(KvLease& lease, PrefixNode* node) {
  if (lease.node != nullptr) lease.node->sequences--;
  lease.node = node;
  if (node != nullptr) node->sequences++;
}

// The position itself, or the start of the image that it lies within. An image's rows hold negative tokens.
int outside_images(std::span<const Token> tokens, int position) {
  if (position == std::ssize(tokens) || tokens[position] >= 0) return position;
  while (position > 0 && tokens[position - 1] < 0) position--;
  return position;
}

// For positions up to what the lease has published.
SnapshotCache::PlaceOf places_in(const KvLease& lease, std::span<const Token> tokens) {
  return [&lease, tokens](int position) {
    const int page = (position - 1) / kPageTokens;
    const PrefixNode* parent = lease.node;
    for (int depth = lease.computed / kPageTokens; depth > page; depth--) parent = parent->parent;
    return SnapshotPlace{parent->key, {tokens.begin() + page * kPageTokens, tokens.begin() + position}, position};
  };
}

}  // namespace

KvCache::KvCache(Network& network, PageFollower* follower, int max_sessions, bool warm_resume)
    : network_(network),
      follower_(follower),
      retentions_(retentions_of(network.shape())),
      warm_resume_(warm_resume),
      pools_(pools_for(network.shape().groups)),
      tree_(pools_, max_sessions),
      snapshots_(network, follower, warm_resume) {}

CacheMatch KvCache::find(std::span<const Token> tokens, int limit) const {
  CacheMatch match{tree_.longest_match(tokens)};
  const int matched = match.path.matched, wanted = std::min(matched, limit);
  if (matched == 0 || (wanted == 0 && tokens.size() > 1)) return match;

  const auto with_windows = [&](int position) {
    const auto has = [&](int group, int page) { return match.path.nodes[page]->pages[group] != kNoPage; };
    for (;;) {
      position = last_resume_position(retentions_, position, 0, has);
      if (!has_whole_images() || outside_images(tokens, position) == position) return position;
      position = outside_images(tokens, position);
    }
  };
  match.wanted = wanted;
  if (snapshots_.has_states()) {
    for (match.snapshots = snapshots_.along(match.path, wanted); !match.snapshots.empty(); match.snapshots.pop_back()) {
      const int position = snapshots_.position_of(match.snapshots.back());
      if (with_windows(position) < position) continue;
      match.resume = position;
      break;
    }
  } else {
    match.resume = with_windows(wanted);
  }
  if (match.resume < wanted) {
    match.reason = snapshots_.has_states() ? ReuseReason::kSnapshot : ReuseReason::kWindowEvicted;
  } else if (matched == std::ssize(tokens)) {
    match.reason = ReuseReason::kEqual;
  } else {
    match.reason = match.path.continues ? ReuseReason::kMismatch : ReuseReason::kExactPrefix;
  }
  return match;
}

bool KvCache::has_room(const CacheMatch& match, int length, int promised) const {
  for (size_t group = 0; group < retentions_.size(); group++) {
    const PagePool& pool = pools_[group];
    const Retention& retention = retentions_[group];
    int needed = retention.held_pages(length, network_.shape().limits.rows) + (retention.is_full() ? promised : 0);
    for (int page = first_page(group, match.resume); page < match.resume / kPageTokens; page++) {
      if (pool.is_held(match.path.nodes[page]->pages[group])) needed--;
    }
    if (needed > pool.capacity() - pool.held_pages()) return false;
  }
  return true;
}

int KvCache::shortfall(const KvLease& lease, int length) {
  return std::max(0, pages_for(length) - static_cast<int>(lease.tables[0].size()));
}

PageId KvCache::allocate(size_t group) {
  while (pools_[group].free_pages() == 0) {
    if (!tree_.evict(group)) return kNoPage;
  }
  const PageId page = pools_[group].allocate();
  if (group == 0 && follower_ != nullptr) follower_->page_taken(page);
  return page;
}

// A node has the pages of all windows or of none, so the longest window decides.
bool KvCache::is_kept(const KvLease& lease, int page) const {
  return std::ranges::any_of(lease.resume_points, [&](int point) { return retentions_.back().keeps(point, page); });
}

// The end of the system prompt comes first, since other conversations share it, and then the latest points.
void KvCache::fit_resume_points(KvLease& lease, int prompt_length) const {
  const Retention& window = retentions_.back();
  if (window.is_full() || snapshots_.has_states()) return;
  const int room = pools_.back().capacity() - window.held_pages(prompt_length, network_.shape().limits.rows);
  std::vector<int>& points = lease.resume_points;
  std::ranges::sort(points, std::greater(),
                    [&](int point) { return std::pair{point == lease.state.system_end, point}; });
  std::set<int> kept;  // the pages before the window that the sequence itself ends with
  std::erase_if(points, [&](int point) {
    std::set<int> more = kept;
    for (int page = pages_for(point) - 1; page >= 0 && window.keeps(point, page); page--) {
      if (!window.keeps(prompt_length, page)) more.insert(page);
    }
    if (std::ssize(more) > room) return true;
    kept = std::move(more);
    return false;
  });
}

bool KvCache::resume(KvLease& lease, const CacheMatch& match) {
  const int full_pages = match.resume / kPageTokens, pages = pages_for(match.resume);
  lease.computed = match.resume;
  lease.tables.assign(retentions_.size(), std::vector(pages, kNoPage));
  move_to(lease, full_pages > 0 ? match.path.nodes[full_pages - 1] : tree_.root());
  for (int page = 0; page < pages; page++) {
    PrefixNode* node = match.path.nodes[page];
    if (page < full_pages) tree_.touch(node, lease.session);
    if (is_kept(lease, page)) tree_.touch_windows(node);
    for (size_t group = 0; group < retentions_.size(); group++) {
      if (page >= first_page(group, match.resume)) pools_[group].hold(lease.tables[group][page] = node->pages[group]);
    }
  }
  if (follower_ != nullptr) follower_->window_moved(lease, match.resume, match.resume);
  // Cached pages never change, so the sequence goes on in a copy of the last one.
  for (size_t group = 0; pages > full_pages && group < retentions_.size(); group++) {
    const PageId copy = allocate(group);
    if (copy == kNoPage) {
      drop_pages(lease);
      return false;
    }
    network_.copy_page(static_cast<int>(group), lease.tables[group].back(), copy);
    if (group == 0 && follower_ != nullptr)
      follower_->page_copied(lease.tables[0].back(), copy, match.resume % kPageTokens);
    pools_[group].release(std::exchange(lease.tables[group].back(), copy));
  }
  if (snapshots_.has_states()) snapshots_.resume(lease.user(), match.snapshots, match.wanted);
  return true;
}

SegmentState KvCache::plan_state(KvLease& lease, int certain_rows) {
  return snapshots_.has_states() ? snapshots_.plan(lease.user(), lease.computed, certain_rows) : SegmentState{};
}

bool KvCache::reserve(KvLease& lease, int length) {
  for (size_t group = 0; group < retentions_.size(); group++) {
    while (std::ssize(lease.tables[group]) < pages_for(length)) {
      const PageId page = allocate(group);
      if (page == kNoPage) return false;
      lease.tables[group].push_back(page);
    }
  }
  return true;
}

// A partly filled page can be cached while its sequence writes on: the slots that the tree knows of stay as they are.
PrefixNode* KvCache::publish(KvLease& lease, std::span<const Token> tokens, int page, bool keep_windows) {
  const std::span<const Token> rest = tokens.subspan(static_cast<size_t>(page) * kPageTokens);
  PrefixNode* node = tree_.insert(lease.node, rest.first(std::min<size_t>(rest.size(), kPageTokens)),
                                  pages_at(lease, page), keep_windows, lease.session);
  if (rest.size() < kPageTokens) return node;
  move_to(lease, node);
  // Equal tokens give equal bits, so a page that was cached first can take the place of ours.
  if (follower_ != nullptr && node->pages[0] != lease.tables[0][page])
    follower_->page_replaced(lease.tables[0][page], node->pages[0]);
  pools_[0].hold(node->pages[0]);
  pools_[0].release(std::exchange(lease.tables[0][page], node->pages[0]));
  return node;
}

void KvCache::advance(KvLease& lease, std::span<const Token> tokens) {
  const int before = std::exchange(lease.computed, static_cast<int>(tokens.size()));
  for (int page = before / kPageTokens; warm_resume_ && page < pages_for(lease.computed); page++) {
    publish(lease, tokens, page, is_kept(lease, page));
  }
  if (follower_ != nullptr) follower_->window_moved(lease, before, lease.computed);
  if (warm_resume_ && snapshots_.has_states())
    snapshots_.advance(lease.user(), before, lease.computed, places_in(lease, tokens));
  for (size_t group = 0; group < retentions_.size(); group++) {
    for (int page = first_page(group, before); page < first_page(group, lease.computed); page++) {
      pools_[group].release(std::exchange(lease.tables[group][page], kNoPage));
    }
  }
}

void KvCache::release(KvLease& lease, std::span<const Token> tokens) {
  if (lease.tables.empty()) return;
  if (warm_resume_) {
    int page = lease.computed / kPageTokens;
    PrefixNode* tip = lease.computed % kPageTokens != 0 ? publish(lease, tokens, page, true) : lease.node;
    for (PrefixNode* node = lease.node; --page >= 0; node = node->parent) {
      tree_.touch(node, lease.session);
      if (retentions_.size() > 1 && lease.tables.back()[page] != kNoPage)
        tree_.add_windows(node, pages_at(lease, page));
    }
    if (lease.session != kNoSession && lease.pins_session) tree_.pin(lease.session, tip);
    snapshots_.keep_end(lease.user(), lease.computed, places_in(lease, tokens));
  }
  drop_pages(lease);
}

void KvCache::anchor(KvLease& lease, std::span<PrefixNode* const> nodes) {
  lease.tables.assign(retentions_.size(), {});
  for (const PrefixNode* node : nodes) pools_[0].hold(lease.tables[0].emplace_back(node->pages[0]));
  move_to(lease, nodes.empty() ? tree_.root() : nodes.back());
}

size_t KvCache::page_bytes(int group) const {
  return network_.page_bytes(group) + (twins(group) != nullptr ? twins(group)->page_bytes(0) + window_twin_bytes() : 0);
}

size_t KvCache::step_bytes() const {
  size_t bytes = 0;
  for (int group = 0; group < std::ssize(retentions_); group++) bytes += page_bytes(group);
  return bytes * pages_for(network_.shape().limits.rows);
}

void KvCache::read_page(int group, PageId page, std::byte* out) {
  network_.read_page(group, page, out);
  Network* draft = twins(group);
  if (draft == nullptr) return;
  draft->read_page(0, page, out + network_.page_bytes(0));
  if (const PageId twin = follower_->window_twin(page); twin != kNoPage)
    draft->read_page(kDraftWindowGroup, twin, out + page_bytes(0) - window_twin_bytes());
}

int KvCache::draft_slots(const PrefixNode& node) const {
  return twins(0) == nullptr ? 0 : std::min(follower_->slots_held(node.pages[0]), static_cast<int>(node.tokens.size()));
}

PageId KvCache::allocate_with(int group, const ForeignPage& page) {
  const PageId id = allocate(group);
  if (id == kNoPage) return id;
  network_.write_page(group, id, page.groups[group]);
  if (Network* draft = twins(group)) {
    draft->write_page(0, id, page.groups[0] + network_.page_bytes(0));
    follower_->page_restored(id, page.draft_slots);
    if (const PageId twin = follower_->window_twin(id); twin != kNoPage)
      draft->write_page(kDraftWindowGroup, twin, page.groups[0] + page_bytes(0) - window_twin_bytes());
  }
  return id;
}

bool KvCache::adopt(KvLease& lease, PrefixNode* node, const ForeignPage& page) {
  const int groups = static_cast<int>(retentions_.size());
  std::vector<PageId> fresh(groups, kNoPage);
  bool has_room = true;
  for (int group = 0; group < groups && has_room; group++) {
    if (page.groups[group] == nullptr || (node != nullptr && node->pages[group] != kNoPage)) continue;
    fresh[group] = allocate_with(group, page);
    has_room = fresh[group] != kNoPage;
  }
  if (has_room && node != nullptr) {
    tree_.add_windows(node, fresh);
  } else if (has_room) {
    node = tree_.insert(lease.node, page.tokens, fresh, true, page.owner);
    if (page.tokens.size() == kPageTokens) move_to(lease, node);
  }
  // Another sequence may have cached the same page meanwhile, and then that one stays.
  for (int group = 0; group < groups; group++) {
    if (has_room && page.groups[group] != nullptr && node->pages[group] != kNoPage) {
      lease.tables[group].resize(page.index + 1, kNoPage);
      pools_[group].hold(lease.tables[group].back() = node->pages[group]);
      if (node->pages[group] == fresh[group]) node->set_saved(group, true);
    }
    if (fresh[group] != kNoPage) pools_[group].release(fresh[group]);
  }
  if (const int start = page.index * kPageTokens; has_room && fresh[0] != kNoPage && follower_ != nullptr)
    follower_->window_moved(lease, start, start + static_cast<int>(page.tokens.size()));
  return has_room;
}

void KvCache::drop_pages(KvLease& lease) {
  for (size_t group = 0; group < retentions_.size(); group++) {
    for (const PageId page : lease.tables[group]) {
      if (page != kNoPage) pools_[group].release(page);
    }
  }
  snapshots_.release(lease.state);
  lease.tables.clear();
  lease.computed = 0;
  move_to(lease, nullptr);
}

}  // namespace rekindle
