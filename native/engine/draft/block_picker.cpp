#include "engine/draft/block_picker.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rekindle {
namespace {

Token previous_token(const Draft& draft) {
  return draft.tokens.empty() ? draft.sequence->tokens.back() : draft.tokens.back().token;
}

// As a device samples, but with only the request's biases, temperature and noise. The scores are no logits, so a
// penalty that multiplies them would mean nothing.
DraftToken choose(std::span<const Candidate> candidates, std::span<const float> scores, const SampleRequest& request) {
  if (candidates.empty()) return {-1, 0};
  std::vector<float> ranks;
  for (size_t index = 0; index < candidates.size(); index++) {
    const Token token = candidates[index].token;
    const auto adjustment = std::ranges::find(request.adjustments, token, &LogitAdjustment::token);
    float& rank = ranks.emplace_back(scores[index] + (adjustment != request.adjustments.end() ? adjustment->bias : 0));
    if (request.temperature < kGreedyBelow) continue;
    const double uniform = (noise_bits(noise_key(request.seed, request.position), token) + 0.5) * 0x1p-23;
    rank = rank / request.temperature - static_cast<float>(std::log(-std::log(uniform)));
  }
  const size_t best = std::ranges::max_element(ranks) - ranks.begin();
  float total = 0;
  for (const float score : scores) total += std::exp(score - scores[best]);
  return {candidates[best].token, 1 / total};
}

}  // namespace

void BlockPicker::pick(std::span<Draft* const> drafts) const {
  if (network_.selector) return pick_by_selector(drafts, *network_.selector);
  if (network_.markov_head) return pick_by_markov_head(drafts, *network_.markov_head);
  pick_each_row(drafts);
}

SampleRequest BlockPicker::request_for(const Draft& draft, int ahead) const {
  const DflashSettings& settings = network_.settings;
  // The rows of a smaller head are not the target's ids, by which noise and penalties go.
  if (!settings.head_tokens.empty())
    return {.token_count = static_cast<int>(settings.head_tokens.size()), .alternatives = 0};
  return draft.request(ahead, token_count_, !settings.argmax);
}

std::vector<SampleRequest> BlockPicker::requests_for(std::span<Draft* const> drafts) const {
  std::vector<SampleRequest> requests;
  for (const Draft* draft : drafts) {
    for (int ahead = 0; ahead < draft->most; ahead++) requests.push_back(request_for(*draft, ahead));
  }
  return requests;
}

Token BlockPicker::token_of(const Sample& sample) const {
  const std::vector<Token>& head_tokens = network_.settings.head_tokens;
  const Token row = sample.chosen.token, token = row < 0 || head_tokens.empty() ? row : head_tokens[row];
  return token < token_count_ ? token : -1;
}

void BlockPicker::pick_each_row(std::span<Draft* const> drafts) const {
  const std::vector<Sample> samples = network_.sample(requests_for(drafts));
  int row = 0;
  for (Draft* draft : drafts) {
    for (const int end = row + draft->most; row < end; row++)
      draft->add({token_of(samples[row]), std::exp(samples[row].chosen.logprob)}, [&] { return network_.logits(row); });
  }
}

void BlockPicker::pick_by_selector(std::span<Draft* const> drafts, Selector& selector) const {
  const std::vector<SampleRequest> requests = requests_for(drafts);
  const SampleRequest likeliest{.token_count = token_count_, .alternatives = selector.candidate_count};
  const std::vector<Sample> samples = network_.sample(std::vector(requests.size(), likeliest));
  selector.read_gates(static_cast<int>(samples.size()));
  int row = 0;
  for (Draft* draft : drafts) {
    for (const int end = row + draft->most; row < end; row++) {
      const std::vector<Candidate>& candidates = samples[row].alternatives;
      draft->add(choose(candidates, selector.scores(row, previous_token(*draft), candidates), requests[row]),
                 [&] { return network_.logits(row); });
    }
  }
}

// Each round finishes the next row of every draft.
void BlockPicker::pick_by_markov_head(std::span<Draft* const> drafts, MarkovHead& head) const {
  for (int round = 0;; round++) {
    std::vector<Draft*> open;
    std::vector<int> rows;
    std::vector<Token> previous;
    std::vector<SampleRequest> requests;
    int first_row = 0;
    for (Draft* draft : drafts) {
      const int row = std::exchange(first_row, first_row + draft->most) + round;
      if (draft->complete || round >= draft->most) continue;
      open.push_back(draft), rows.push_back(row), previous.push_back(previous_token(*draft));
      requests.push_back(request_for(*draft, 0));
    }
    if (open.empty()) return;
    head.run(rows, std::move(previous));
    const std::vector<Sample> samples = head.sample(requests);
    const std::vector<float> confidences = head.confidences(static_cast<int>(open.size()));
    for (int index = 0; index < std::ssize(open); index++) {
      const float confidence = confidences.empty() ? std::exp(samples[index].chosen.logprob) : confidences[index];
      open[index]->add({token_of(samples[index]), confidence}, [&] { return head.logits(index); });
    }
  }
}

}  // namespace rekindle
