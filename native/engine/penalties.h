// Keeps a request's biases and penalties as a list of changes to the logits.
#pragma once
#include <algorithm>
#include <unordered_map>
#include <vector>

#include "engine/request.h"

namespace rekindle {

class Penalties {
 public:
  Penalties(const SamplingSettings& settings, std::span<const Token> prompt)
      : frequency_(settings.frequency_penalty),
        presence_(settings.presence_penalty),
        repetition_(settings.repetition_penalty) {
    for (const auto& [token, bias] : settings.logit_bias) adjustments_[entry(token).index].bias = bias;
    if (repetition_ == 1) return;
    for (const Token token : prompt) adjustments_[entry(token).index].penalty = repetition_;
  }

  [[nodiscard]] bool follow_the_reply() const { return frequency_ != 0 || presence_ != 0 || repetition_ != 1; }

  void add_generated(Token token) {
    if (!follow_the_reply()) return;
    Entry& found = entry(token);
    count(adjustments_[found.index], std::exchange(found.generated, true));
  }

  // What `adjustments` would be after each of these tokens.
  [[nodiscard]] std::vector<std::vector<LogitAdjustment>> along(std::span<const Token> guesses) const {
    std::vector<std::vector<LogitAdjustment>> lists;
    for (auto guess = guesses.begin(); guess != guesses.end(); ++guess) {
      std::vector<LogitAdjustment> list = lists.empty() ? adjustments_ : lists.back();
      auto change = std::ranges::find(list, *guess, &LogitAdjustment::token);
      if (change == list.end()) change = list.insert(change, {*guess, 1, 0});
      const auto known = entries_.find(*guess);
      count(*change,
            (known != entries_.end() && known->second.generated) || std::find(guesses.begin(), guess, *guess) != guess);
      lists.push_back(std::move(list));
    }
    return lists;
  }

  [[nodiscard]] std::span<const LogitAdjustment> adjustments() const { return adjustments_; }

 private:
  struct Entry {
    size_t index;
    bool generated;
  };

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
  std::unordered_map<Token, Entry> entries_;
  std::vector<LogitAdjustment> adjustments_;
};

}  // namespace rekindle
