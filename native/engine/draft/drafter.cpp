#include "engine/draft/drafter.h"

#include <cmath>

namespace rekindle {

SampleRequest Draft::request(int ahead, int token_count, bool sampled) const {
  SampleRequest draw =
      sequence->draw_after(sequence->length() - 1 + static_cast<int>(tokens.size()) + ahead, token_count);
  if (!sampled) draw.temperature = 0;
  draw.alternatives = 0;
  return draw;
}

void Draft::add(DraftToken drafted, const std::function<std::vector<float>()>& logits) {
  // A drafter whose output is not a number harms nobody.
  complete |= drafted.token < 0 || std::isnan(drafted.confidence);
  if (complete) return;
  if (sequence->request.return_logits) {
    sequence->report.draft_logits.push_back(
        {sequence->length(), static_cast<int>(tokens.size()), logits(), drafted.token, drafted.confidence});
  }
  tokens.push_back(drafted);
}

void add_draft_tokens(Network& network, std::span<Draft* const> rows, int token_count, bool sampled) {
  std::vector<SampleRequest> requests;
  for (Draft* draft : rows) requests.push_back(draft->request(0, token_count, sampled));
  const std::vector<Sample> samples = network.sample(requests);
  for (int row = 0; row < std::ssize(rows); row++)
    rows[row]->add({samples[row].chosen.token, std::exp(samples[row].chosen.logprob)},
                   [&] { return network.logits(row); });
}

}  // namespace rekindle
