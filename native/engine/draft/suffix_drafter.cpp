#include "engine/draft/suffix_drafter.h"

#include <algorithm>
#include <cstdlib>

namespace rekindle {
namespace {

// A longer match is no surer.
constexpr int kLongestMatch = 64;
// A match this long means that text is being copied. After an edit the copy usually goes on close to where it broke
// off, so a match there counts as longer than it is.
constexpr int kCopyMatch = 8, kNearby = 16, kNearbyBonus = 3;
constexpr size_t kHistoryTokens = 1 << 15;
// An image's rows are negative too, and likewise end a draft.
constexpr Token kEndOfReply = -1;

struct Match {
  int next = 0;  // where the text goes on
  int length = 0;
  int bonus = 0;
  int detour = kNearby + 1;

  [[nodiscard]] int score() const { return length + bonus; }
};

// A plain scan. It reads four bytes for each position, where attention reads thousands, and there is no index to build.
Match best_match(std::span<const Token> text, std::span<const Token> tail, int expected_next) {
  Match best;
  const auto consider = [&](int next) {
    const auto before = text.first(next).last(std::min(next, kLongestMatch));
    Match match{next};
    match.length = static_cast<int>(std::mismatch(before.rbegin(), before.rend(), tail.rbegin(), tail.rend()).first -
                                    before.rbegin());
    if (match.length == 0 || text[next] < 0) return;
    if (expected_next > 0 && std::abs(next - expected_next) <= kNearby) {
      match.bonus = kNearbyBonus;
      match.detour = std::abs(next - expected_next);
    }
    if (std::pair(match.score(), -match.detour) > std::pair(best.score(), -best.detour)) best = match;
  };
  if (expected_next > 0) consider(expected_next);
  for (int next = static_cast<int>(text.size()) - 1; next > 0 && best.length < kLongestMatch; next--) {
    if (text[next - 1] == tail.back()) consider(next);
  }
  return best;
}

}  // namespace

void SuffixDrafter::extend(std::span<Draft* const> drafts) {
  for (Draft* draft : drafts) fill(*draft);
}

void SuffixDrafter::fill(Draft& draft) const {
  Sequence& sequence = *draft.sequence;
  std::span<const Token> text = sequence.tokens;
  Match match =
      best_match(text, text, sequence.drafts.copy_distance > 0 ? sequence.length() - sequence.drafts.copy_distance : 0);
  if (match.length >= kCopyMatch) sequence.drafts.copy_distance = sequence.length() - match.next;
  if (const auto past = std::ranges::find(histories_, sequence.lease.session, &History::session);
      past != histories_.end()) {
    const Match other = best_match(past->replies, text, 0);
    if (other.score() > match.score()) std::tie(match, text) = std::pair(other, std::span(past->replies));
  }
  draft.complete = true;
  for (int i = 0; match.length > 0 && i < draft.most; i++) {
    // A match that runs into the sequence's end is a loop.
    const Token token = text[match.next + i % (text.size() - match.next)];
    if (token < 0) return;
    const auto matched = static_cast<float>(match.score() + i);
    draft.tokens.push_back({token, matched / (matched + 3)});
  }
}

void SuffixDrafter::remember_reply(const Sequence& sequence) {
  const SessionId session = sequence.lease.session;
  if (session == kNoSession || sequence.length() == sequence.prompt_length()) return;
  auto known = std::ranges::find(histories_, session, &History::session);
  if (known == histories_.end()) known = histories_.insert(known, {session, {}});
  histories_.splice(histories_.end(), histories_, known);
  std::vector<Token>& replies = known->replies;
  replies.insert(replies.end(), sequence.tokens.begin() + sequence.prompt_length(), sequence.tokens.end());
  replies.push_back(kEndOfReply);
  if (replies.size() > kHistoryTokens) replies.erase(replies.begin(), replies.end() - kHistoryTokens);
  if (std::ssize(histories_) > max_sessions_) histories_.pop_front();
}

void SuffixDrafter::forget(SessionId session) {
  histories_.remove_if([&](const History& history) { return history.session == session; });
}

}  // namespace rekindle
