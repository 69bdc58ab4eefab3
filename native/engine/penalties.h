// Keeps a request's biases and penalties as a list of changes to the logits.
#pragma once
#include <algorithm>
#include <deque>
#include <unordered_map>
#include <vector>

#include "engine/request.h"

namespace rekindle {

class Penalties {
 public:
  Penalties(const SamplingSettings& settings, std::span<const Token> prompt)
      : frequency_(settings.frequency_penalty),
        presence_(settings.presence_penalty),
        repetition_(settings.repetition_penalty),
        window_(settings.repetition_window) {
    for (const auto& [token, bias] : settings.logit_bias) adjustments_[entry(token).index].bias = bias;
    if (repetition_ == 1) return;
    for (const Token token : window_ > 0 ? prompt.last(std::min(window_, prompt.size())) : prompt) {
      adjustments_[entry(token).index].penalty = repetition_;
      slide(token);
    }
  }

  [[nodiscard]] bool follow_the_reply() const { return frequency_ != 0 || presence_ != 0 || repetition_ != 1; }

  void add_generated(Token token) {
    if (!follow_the_reply()) return;
    Entry& found = entry(token);
    count(adjustments_[found.index], std::exchange(found.generated, true));
    slide(token);
  }

  // What `adjustments` would be after each of these tokens.
  [[nodiscard]] std::vector<std::vector<LogitAdjustment>> along(std::span<const Token> draft_tokens) const {
    if (window_ > 0) return along_a_copy(draft_tokens);
    std::vector<std::vector<LogitAdjustment>> lists;
    for (auto draft_token = draft_tokens.begin(); draft_token != draft_tokens.end(); ++draft_token) {
      std::vector<LogitAdjustment> list = lists.empty() ? adjustments_ : lists.back();
      auto change = std::ranges::find(list, *draft_token, &LogitAdjustment::token);
      if (change == list.end()) change = list.insert(change, {*draft_token, 1, 0});
      const auto known = entries_.find(*draft_token);
      count(*change, (known != entries_.end() && known->second.generated) ||
                         std::find(draft_tokens.begin(), draft_token, *draft_token) != draft_token);
      lists.push_back(std::move(list));
    }
    return lists;
  }

  [[nodiscard]] std::span<const LogitAdjustment> adjustments() const { return adjustments_; }

 private:
  struct Entry {
    size_t index;
    bool generated;
    int in_window = 0;
  };

  // The token that leaves the window loses its penalty, unless it stands there again.
  void slide(Token token) {
    if (window_ == 0) return;
    recent_.push_back(token);
    entry(token).in_window++;
    if (recent_.size() <= window_) return;
    Entry& oldest = entry(recent_.front());
    if (--oldest.in_window == 0) adjustments_[oldest.index].penalty = 1;
    recent_.pop_front();
  }

  // With a window the lists hold few of the prompt's tokens, so a copy is cheap.
  [[nodiscard]] std::vector<std::vector<LogitAdjustment>> along_a_copy(std::span<const Token> draft_tokens) const {
    if (draft_tokens.empty()) return {};
    Penalties copy = *this;
    std::vector<std::vector<LogitAdjustment>> lists;
    for (const Token token : draft_tokens) {
      copy.add_generated(token);
      lists.push_back(copy.adjustments_);
    }
    return lists;
  }

  void count(LogitAdjustment& change, bool generated_before) const {
    change.penalty = repetition_;
    change.bias -= frequency_ + (generated_before ? 0 : presence_);
  }

  Entry& entry(Token token) {
    const auto [found, added] = entries_.try_emplace(token, Entry{adjustments_.size(), false});
    if (added) adjustments_.push_back({token, 1, 0});
    return found->second;
  }

  float frequency_;
  float presence_;
  float repetition_;
  size_t window_;  // the last tokens to which the repetition penalty applies; 0 for all
  std::deque<Token> recent_;
  std::unordered_map<Token, Entry> entries_;
  std::vector<LogitAdjustment> adjustments_;
};

}  // namespace rekindle
