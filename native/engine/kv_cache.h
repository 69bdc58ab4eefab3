// Lends pages to running sequences, and keeps what they computed for later ones.
#pragma once
#include <vector>

#include "engine/prefix_tree.h"
#include "engine/request.h"
#include "model/network.h"

namespace rekindle {

// One sequence's hold on its pages.
struct KvLease {
  SessionId session = kNoSession;
  std::vector<int> resume_points;
  std::vector<std::vector<PageId>> tables;  // for each group; empty while it holds nothing
  int computed = 0;                         // positions whose KV the pages hold
  PrefixNode* node = nullptr;               // of its last full page
};

struct CacheMatch {
  PrefixTree::Path path;
  int resume = 0;
  ReuseReason reason = ReuseReason::kNew;
};

// Keeps KV of its own under the page ids of group 0.
class PageFollower {
 public:
  PageFollower() = default;
  PageFollower(const PageFollower&) = delete;
  PageFollower& operator=(const PageFollower&) = delete;
  virtual ~PageFollower() = default;

  // What the page held is of no use any more.
  virtual void page_taken(PageId /*page*/) {}
  virtual void page_copied(PageId /*from*/, PageId /*to*/, int /*slots*/) {}
};

class KvCache {
 public:
  // `follower` may be null.
  KvCache(Network& network, PageFollower* follower, int max_sessions, bool warm_resume);

  // The last position up to `limit` at which every group is complete. It holds until the cache is next changed.
  [[nodiscard]] CacheMatch find(std::span<const Token> tokens, int limit) const;
  // Whether a sequence that resumes there could grow to `length` while `promised` pages go to others.
  [[nodiscard]] bool has_room(const CacheMatch& match, int length, int promised) const;
  // The pages of group 0 that a lease still lacks for `length`.
  [[nodiscard]] static int shortfall(const KvLease& lease, int length);

  // These two fail when running sequences hold too much. A failed `resume` holds nothing.
  bool resume(KvLease& lease, const CacheMatch& match);
  bool reserve(KvLease& lease, int length);
  // Records that the pages now hold `tokens`, offers them to other sequences, and lets windows slide.
  void advance(KvLease& lease, std::span<const Token> tokens);
  // `tokens` are those of the last `advance`.
  void release(KvLease& lease, std::span<const Token> tokens);

  void forget(SessionId session) { tree_.forget(session); }
  [[nodiscard]] bool warm_resume() const { return warm_resume_; }
  [[nodiscard]] int sessions() const { return tree_.sessions(); }
  [[nodiscard]] std::span<const PagePool> pools() const { return pools_; }

 private:
  PageId allocate(size_t group);
  void drop_pages(KvLease& lease);
  [[nodiscard]] int first_page(size_t group, int position) const;
  [[nodiscard]] bool is_kept(const KvLease& lease, int page) const;
  PrefixNode* publish(KvLease& lease, std::span<const Token> tokens, int page, bool keep_windows);

  Network& network_;
  PageFollower* follower_;
  const std::vector<PageGroup>& groups_;
  bool warm_resume_;
  std::vector<PagePool> pools_;
  PrefixTree tree_;
};

}  // namespace rekindle
