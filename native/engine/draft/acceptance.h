// Draft tokens, and how often those like them came true.
#pragma once
#include <array>
#include <span>
#include <vector>

#include "device/batch.h"

namespace rekindle {

struct DraftToken {
  Token token;
  float confidence;  // its drafter's own idea of the chance that it is right, if those before it are
};

// Counts hits for each band of confidence, and for first and later draft tokens. Old ones fade.
class HitRates {
 public:
  static constexpr int kBands = 9, kFirst = kBands, kLater = kBands + 1;

  explicit HitRates(float memory) : keep_(1 - 1 / memory) {}
  void add(int kind, bool hit);
  [[nodiscard]] float estimate(int kind, float prior) const;

 private:
  float keep_;
  std::array<float, kLater + 1> hits_{}, tries_{};
};

// One drafter's work for one sequence. A draft token is judged by the token that comes, whether or not a row checked
// it.
class DraftRecord {
 public:
  // `overall` is the drafter's record with all sequences, which a new one starts from.
  [[nodiscard]] float chance(const DraftToken& drafted, const HitRates& overall) const;
  // Of a draft token that has not been made yet.
  [[nodiscard]] float forecast(bool first, const HitRates& overall) const;

  // Replaces the draft tokens that await judgement. The first is for `position`.
  void expect(std::span<const DraftToken> drafted, int position);
  void judge(std::span<const Token> tokens, HitRates& overall);

 private:
  HitRates recent_{32};
  std::vector<DraftToken> drafted_;
  size_t judged_ = 0;
  size_t position_ = 0;
};

}  // namespace rekindle
