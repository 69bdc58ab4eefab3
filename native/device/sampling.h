// How a token is chosen from a row of logits. Every device follows the order of steps given here.
#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "device/batch.h"

namespace rekindle {

inline constexpr int kMaxAlternatives = 20;
// A lower temperature counts as 0, since dividing by it could overflow.
inline constexpr float kGreedyBelow = 1e-5F;

// A positive logit is divided by `penalty` and a negative one multiplied; then `bias` is added.
struct LogitAdjustment {
  Token token;
  float penalty;
  float bias;
};

// 1. Adjustments, then the mask. 2. Temperature; 0 takes the largest logit, and the lowest id among equals.
// 3. top_k, then top_p over what is left, then min_p. Each is a threshold, so equal logits stand or fall together.
// 4. The winner has the largest logit / temperature + gumbel(noise_bits(noise_key(seed, position), id)).
struct SampleRequest {
  int token_count = 0;  // logits past it take part in nothing
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
  int position = 0;
  std::span<const LogitAdjustment> adjustments;  // at most one for a token
  std::span<const uint32_t> mask;                // a bit for each of token_count tokens, or empty
  Token forced = -1;                             // if not negative, it is the result: only its score is wanted
  int alternatives = -1;                         // if not negative, log-probabilities are wanted
};

struct Candidate {
  Token token;
  float logprob;  // from the logits as the model gave them
};

struct Sample {
  // Its token is negative if a logit is NaN or infinite, or if the mask allows nothing.
  Candidate chosen{-1, 0};
  std::vector<Candidate> alternatives;  // the most likely first, and the lowest id among equals
};

// SplitMix64's finaliser.
constexpr uint64_t mix_bits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}
constexpr uint64_t noise_key(uint64_t seed, int position) {
  return mix_bits(mix_bits(seed + 0x9e3779b97f4a7c15ULL) + static_cast<uint64_t>(position));
}
// 23 bits n stand for the uniform number u = (n + 0.5) / 2^23, and the noise is -ln(-ln u).
constexpr uint32_t noise_bits(uint64_t key, Token token) {
  return static_cast<uint32_t>(mix_bits(key + 0x9e3779b97f4a7c15ULL * static_cast<uint64_t>(token)) >> 41);
}

// The rules above on the host. It keeps its buffers between calls, so each thread needs its own.
class HostSampler {
 public:
  Sample sample(std::span<const float> logits, const SampleRequest& request);

 private:
  struct Entry {
    float logit;
    Token token;
  };

  Token choose(std::span<const float> logits, float peak, const SampleRequest& request);
  std::span<const float> adjusted(std::span<const float> logits, const SampleRequest& request);
  // Leaves in entries_ the tokens that pass top_k and top_p and could win.
  void keep_likely(std::span<const float> logits, float peak, const SampleRequest& request);
  void keep_weight(double wanted, float peak, float temperature);

  std::vector<float> adjusted_;
  std::vector<Entry> entries_;
};

}  // namespace rekindle
