#include "engine/cache/prefix_tree.h"

#include <algorithm>
#include <utility>

namespace rekindle {
namespace {

int page_count(std::span<const PageId> pages) {
  return static_cast<int>(pages.size() - std::count(pages.begin(), pages.end(), kNoPage));
}

}  // namespace

PrefixTree::Path PrefixTree::longest_match(std::span<const Token> tokens) const {
  Path path;
  for (const PrefixNode* parent = &root_;;) {
    PrefixNode* best = nullptr;
    std::pair<int, int> best_rank{0, 0};
    for (PrefixNode* child : parent->children) {
      const std::pair rank{common_prefix(child->tokens, tokens.subspan(path.matched)), page_count(child->pages)};
      if (rank.first > 0 && rank > best_rank) {
        best = child;
        best_rank = rank;
      }
    }
    if (best == nullptr) {
      path.continues = !parent->children.empty();
      return path;
    }
    path.nodes.push_back(best);
    path.matched += best_rank.first;
    if (best_rank.first < kPageTokens) {
      path.continues = best_rank.first < std::ssize(best->tokens);
      return path;
    }
    parent = best;
  }
}

PrefixNode* PrefixTree::insert(PrefixNode* parent, std::span<const Token> tokens, std::vector<PageId> pages,
                               bool keep_windows, SessionId user) {
  std::vector<PrefixNode*> covered;
  for (PrefixNode* child : parent->children) {
    if (child->tokens.size() >= tokens.size() || common_prefix(child->tokens, tokens) < std::ssize(child->tokens))
      continue;
    covered.push_back(child);
    keep_windows |= page_count(child->pages) > 1;
  }
  if (!keep_windows) std::fill(pages.begin() + 1, pages.end(), kNoPage);

  // A longer child serves as well, unless it lacks a window: ours is too short to be given to it.
  PrefixNode* node = nullptr;
  for (PrefixNode* child : parent->children) {
    if (common_prefix(child->tokens, tokens) < std::ssize(tokens)) continue;
    if (child->tokens.size() == tokens.size() || (node == nullptr && page_count(child->pages) >= page_count(pages)))
      node = child;
  }
  if (node == nullptr) {
    node = &nodes_.emplace_front(
        PrefixNode{parent, {tokens.begin(), tokens.end()}, std::vector(pages.size(), kNoPage), {}, user});
    node->place = nodes_.begin();
    node->key = page_key(parent->key, tokens);
    node->pages[0] = pages[0];
    pools_[0].cache(pages[0]);
    parent->children.push_back(node);
    leaves_.erase(parent);
    leaves_.insert(node);
  }
  if (keep_windows && node->tokens.size() == tokens.size()) add_windows(node, pages);
  for (PrefixNode* leaf : covered) {
    touch(node, leaf->owner);
    node->pins += leaf->pins;
    remove_leaf(leaf, node);
  }
  touch(node, user);
  return node;
}

void PrefixTree::add_windows(PrefixNode* node, std::span<const PageId> pages) {
  for (size_t group = 1; group < pages.size(); group++) {
    if (node->pages[group] != kNoPage || pages[group] == kNoPage) continue;
    node->pages[group] = pages[group];
    pools_[group].cache(pages[group]);
    with_windows_.insert(node);
  }
  touch_windows(node);
}

void PrefixTree::touch(PrefixNode* node, SessionId user) {
  node->used = ++clock_;
  if (node->owner != user) node->owner = kNoSession;
}

void PrefixTree::remove_leaf(PrefixNode* leaf, PrefixNode* heir) {
  clock_++;
  for (Session& session : sessions_) {
    if (session.tip == leaf) session.tip = heir;
  }
  for (size_t group = 0; group < pools_.size(); group++) {
    if (leaf->pages[group] != kNoPage) pools_[group].uncache(leaf->pages[group]);
  }
  PrefixNode* parent = leaf->parent;
  std::erase(parent->children, leaf);
  if (parent->children.empty() && parent != &root_) leaves_.insert(parent);
  leaves_.erase(leaf);
  with_windows_.erase(leaf);
  nodes_.erase(leaf->place);
}

bool PrefixTree::evict(size_t group) {
  const auto rank = [&](const PrefixNode* node) {
    return std::pair{node->pins > 0, group == 0 ? node->used : node->windows_used};
  };
  PrefixNode* victim = nullptr;
  for (PrefixNode* node : group == 0 ? leaves_ : with_windows_) {
    const PageId page = node->pages[group];
    const bool can_go = group == 0 ? node->sequences == 0 : page != kNoPage && !pools_[group].is_held(page);
    if (can_go && (victim == nullptr || rank(node) < rank(victim))) victim = node;
  }
  if (victim == nullptr) return false;
  clock_++;
  for (size_t lost = pools_.size(); on_evict && lost-- > 0;) {
    if ((group == 0 || lost == group) && victim->pages[lost] != kNoPage) on_evict(*victim, static_cast<int>(lost));
  }
  if (group == 0) {
    remove_leaf(victim, victim->parent);
  } else {
    pools_[group].uncache(std::exchange(victim->pages[group], kNoPage));
    if (page_count(victim->pages) == 1) with_windows_.erase(victim);
  }
  return true;
}

std::vector<PrefixNode*> PrefixTree::used_since(uint64_t clock) {
  const auto last_use = [](const PrefixNode* node) { return std::max(node->used, node->windows_used); };
  std::vector<PrefixNode*> used;
  for (PrefixNode& node : nodes_) {
    if (last_use(&node) > clock) used.push_back(&node);
  }
  std::ranges::sort(used, std::greater(), last_use);
  return used;
}

void PrefixTree::pin(SessionId session, PrefixNode* tip) {
  unpin(session);
  sessions_.push_back({session, tip});
  for (PrefixNode* node = tip; node != nullptr; node = node->parent) node->pins++;
  if (sessions() > max_sessions_) unpin(sessions_.front().id);
}

void PrefixTree::unpin(SessionId session) {
  const auto found =
      std::find_if(sessions_.begin(), sessions_.end(), [&](const Session& known) { return known.id == session; });
  if (found == sessions_.end()) return;
  for (PrefixNode* node = found->tip; node != nullptr; node = node->parent) node->pins--;
  sessions_.erase(found);
}

void PrefixTree::forget(SessionId session) {
  unpin(session);
  for (PrefixNode* node : std::vector(leaves_.begin(), leaves_.end())) {
    while (node->owner == session && node->children.empty() && node->sequences == 0) {
      PrefixNode* parent = node->parent;
      remove_leaf(std::exchange(node, parent), parent);
    }
  }
}

}  // namespace rekindle
