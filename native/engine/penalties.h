// Keeps a request's biases and penalties as a list of changes to the logits.
#pragma once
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
    adjustments_[found.index].penalty = repetition_;
    adjustments_[found.index].bias -= frequency_ + (std::exchange(found.generated, true) ? 0 : presence_);
  }

  [[nodiscard]] std::span<const LogitAdjustment> adjustments() const { return adjustments_; }

 private:
  struct Entry {
    size_t index;
    bool generated;
  };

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
