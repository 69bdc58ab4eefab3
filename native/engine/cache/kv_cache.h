// Lends pages to running sequences, and keeps what they computed for later ones.
#pragma once
#include <vector>

#include "engine/cache/snapshot_cache.h"

namespace rekindle {

// One sequence's hold on its pages.
struct KvLease {
  SessionId session = kNoSession;
  std::vector<int> resume_points;
  std::vector<std::vector<PageId>> tables;  // for each group; empty while it holds nothing
  int computed = 0;                         // positions whose KV the pages hold
  PrefixNode* node = nullptr;               // of its last full page
  StateLease state{};
  bool pins_session = true;

  [[nodiscard]] SnapshotCache::User user() { return {state, session, resume_points}; }
};

struct CacheMatch {
  PrefixTree::Path path;
  int resume = 0;
  ReuseReason reason = ReuseReason::kNew;
  int wanted = 0;                   // where it would resume if every position were kept
  std::vector<Digest> snapshots{};  // on the path up to `resume`
};

// A page that was not computed in this run.
struct ForeignPage {
  int index;
  std::span<const Token> tokens;
  SessionId owner;
  int draft_slots;
  std::vector<const std::byte*> groups;  // as `read_page` gave them, or null
};

// Keeps KV of its own under the page ids of group 0.
class PageFollower : public StateFollower {
 public:
  // What the page held is of no use any more.
  virtual void page_taken(PageId /*page*/) {}
  virtual void page_copied(PageId /*from*/, PageId /*to*/, int /*slots*/) {}
  // A sequence goes on with an equal page that was cached first.
  virtual void page_replaced(PageId /*ours*/, PageId /*cached*/) {}
  // The end of the positions that a lease holds has moved.
  virtual void window_moved(const KvLease& /*lease*/, int /*before*/, int /*now*/) {}

  // The network whose first group holds that KV, if there is any.
  [[nodiscard]] virtual Network* twins() const { return nullptr; }
  // How many positions of a page its twin holds, of those that the target has computed.
  [[nodiscard]] virtual int slots_held(PageId /*page*/) const { return kPageTokens; }
  virtual void page_restored(PageId /*page*/, int /*slots*/) {}
  // A page may also have a twin in that network's kDraftWindowGroup. `slots_held` is then 0 for a page that has none.
  [[nodiscard]] virtual size_t window_twin_bytes() const { return 0; }
  [[nodiscard]] virtual PageId window_twin(PageId /*page*/) const { return kNoPage; }
};

class KvCache {
 public:
  // `follower` may be null.
  KvCache(Network& network, PageFollower* follower, int max_sessions, bool warm_resume);

  // The last position up to `limit` at which every group is complete, and which has a snapshot if the network needs
  // one. It holds until the cache is next changed.
  [[nodiscard]] CacheMatch find(std::span<const Token> tokens, int limit) const;
  // Whether a sequence that resumes there could grow to `length` while `promised` pages go to others.
  [[nodiscard]] bool has_room(const CacheMatch& match, int length, int promised) const;
  // The pages of group 0 that a lease still lacks for `length`.
  [[nodiscard]] static int shortfall(const KvLease& lease, int length);

  // Drops the resume points whose windows the pool has no room for, or the later ones would evict the earlier ones.
  void fit_resume_points(KvLease& lease, int prompt_length) const;
  [[nodiscard]] bool has_whole_images() const { return network_.shape().whole_images; }

  // These two fail when running sequences hold too much. A failed `resume` holds nothing.
  bool resume(KvLease& lease, const CacheMatch& match);
  bool reserve(KvLease& lease, int length);
  // What the next step does to the sequence's recurrent state. An `advance` must follow.
  SegmentState plan_state(KvLease& lease, int certain_rows);
  // Records that the pages now hold `tokens`, offers them to other sequences, and lets windows slide.
  void advance(KvLease& lease, std::span<const Token> tokens);
  // `tokens` are those of the last `advance`.
  void release(KvLease& lease, std::span<const Token> tokens);

  // Takes a sequence's pages from it, with nothing published.
  void drop_pages(KvLease& lease);

  // Starts a lease that computes nothing, and holds these first pages of a path while others are restored behind them.
  void anchor(KvLease& lease, std::span<PrefixNode* const> nodes);
  // Caches the page and holds it: as windows of an anchored `node`, or else behind the lease's last. False without
  // room.
  bool adopt(KvLease& lease, PrefixNode* node, const ForeignPage& page);
  // A page of group 0 is followed by its twin, and last by room for its window twin.
  [[nodiscard]] size_t page_bytes(int group) const;
  [[nodiscard]] size_t window_twin_bytes() const { return follower_ != nullptr ? follower_->window_twin_bytes() : 0; }
  // Of the pages that the rows of one step fill, in all groups.
  [[nodiscard]] size_t step_bytes() const;
  // `out` may be written as late as `finish_page_reads`.
  void read_page(int group, PageId page, std::byte* out);
  void finish_page_reads() { network_.finish_page_reads(); }
  [[nodiscard]] int draft_slots(const PrefixNode& node) const;
  [[nodiscard]] PrefixTree& tree() { return tree_; }
  [[nodiscard]] SnapshotCache& snapshots() { return snapshots_; }
  [[nodiscard]] const SnapshotCache& snapshots() const { return snapshots_; }

  void forget(SessionId session) { tree_.forget(session), snapshots_.forget(session); }
  [[nodiscard]] bool warm_resume() const { return warm_resume_; }
  [[nodiscard]] int sessions() const { return tree_.sessions(); }
  [[nodiscard]] std::span<const PagePool> pools() const { return pools_; }

 private:
  PageId allocate(size_t group);
  [[nodiscard]] Network* twins(int group) const {
    return group == 0 && follower_ != nullptr ? follower_->twins() : nullptr;
  }
  PageId allocate_with(int group, const ForeignPage& page);
  [[nodiscard]] int first_page(size_t group, int position) const { return retentions_[group].first_page(position); }
  [[nodiscard]] bool is_kept(const KvLease& lease, int page) const;
  PrefixNode* publish(KvLease& lease, std::span<const Token> tokens, int page, bool keep_windows);

  Network& network_;
  PageFollower* follower_;
  const std::vector<Retention> retentions_;  // of each group
  bool warm_resume_;
  std::vector<PagePool> pools_;
  PrefixTree tree_;
  SnapshotCache snapshots_;
};

}  // namespace rekindle
