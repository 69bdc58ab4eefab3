// The token sequences whose KV is cached, a page to a node, and the order in which they give way.
#pragma once
#include <algorithm>
#include <functional>
#include <list>
#include <span>
#include <unordered_set>
#include <vector>

#include "engine/cache/digest.h"
#include "engine/cache/page_pool.h"

namespace rekindle {

// A hash of a session's name.
using SessionId = uint64_t;
inline constexpr SessionId kNoSession = 0;

inline int common_prefix(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

struct PrefixNode {
  PrefixNode* parent = nullptr;
  std::vector<Token> tokens;  // only a leaf has fewer than kPageTokens
  std::vector<PageId> pages;  // for each group; a window's may be kNoPage
  std::vector<PrefixNode*> children;
  SessionId owner = kNoSession;  // if nobody else has used it
  int sequences = 0;             // running ones that continue from here
  int pins = 0;                  // sessions that end here or below
  uint64_t used = 0;
  uint64_t windows_used = 0;
  std::list<PrefixNode>::iterator place;
  Digest key{};
  uint64_t saved = 0;  // a bit for each of the first groups, whose page is believed to be on disk

  [[nodiscard]] bool is_saved(int group) const { return group < 64 && (saved >> group & 1) != 0; }
  void set_saved(int group, bool is) {
    if (group < 64 && is != is_saved(group)) saved ^= uint64_t{1} << group;
  }
};

class PrefixTree {
 public:
  PrefixTree(std::span<PagePool> pools, int max_sessions) : pools_(pools), max_sessions_(max_sessions) {}
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;

  struct Path {
    std::vector<PrefixNode*> nodes;
    int matched = 0;
    bool continues = false;  // the tree has other tokens after the matched ones
  };
  [[nodiscard]] Path longest_match(std::span<const Token> tokens) const;

  [[nodiscard]] PrefixNode* root() { return &root_; }
  // Returns a child that starts with `tokens`, whose KV is in `pages`. Shorter children that it covers go.
  PrefixNode* insert(PrefixNode* parent, std::span<const Token> tokens, std::vector<PageId> pages, bool keep_windows,
                     SessionId user);
  // Caches those of `pages` that the node lacks.
  void add_windows(PrefixNode* node, std::span<const PageId> pages);
  void touch(PrefixNode* node, SessionId user);
  void touch_windows(PrefixNode* node) { node->windows_used = ++clock_; }

  // Gives up one page of the group, or a leaf that is in its way: unpinned ones first, then the least recently used.
  // False if running sequences hold all that is left.
  bool evict(size_t group);
  // Called for each page that `evict` is about to give up.
  std::function<void(PrefixNode& node, int group)> on_evict;

  // It moves with every use, and with every loss of a page.
  [[nodiscard]] uint64_t clock() const { return clock_; }
  // The most recently used first.
  std::vector<PrefixNode*> used_since(uint64_t clock);

  // One session more than the limit unpins the least recently used.
  void pin(SessionId session, PrefixNode* tip);
  void forget(SessionId session);
  [[nodiscard]] int sessions() const { return static_cast<int>(sessions_.size()); }

 private:
  struct Session {
    SessionId id;
    PrefixNode* tip;
  };

  void unpin(SessionId session);
  // Sessions that end at the leaf end at `heir` afterwards: its parent, or a sibling.
  void remove_leaf(PrefixNode* leaf, PrefixNode* heir);

  std::span<PagePool> pools_;
  int max_sessions_;
  PrefixNode root_;
  std::list<PrefixNode> nodes_;
  std::unordered_set<PrefixNode*> leaves_;
  std::unordered_set<PrefixNode*> with_windows_;
  std::vector<Session> sessions_;  // the least recently used first
  uint64_t clock_ = 0;
};

}  // namespace rekindle
