#include "engine/draft/drafter.h"

#include <algorithm>
#include <cmath>

namespace rekindle {

void add_draft_tokens(Network& network, std::span<Draft* const> rows, int token_count, bool sampled) {
  std::vector<SampleRequest> requests;
  for (auto row = rows.begin(); row != rows.end(); ++row) {
    const Sequence& sequence = *(*row)->sequence;
    const auto ahead = static_cast<int>(std::ssize((*row)->tokens) + std::count(rows.begin(), row, *row));
    SampleRequest& request = requests.emplace_back(sequence.draw_after(sequence.length() - 1 + ahead, token_count));
    if (!sampled) request.temperature = 0;
    request.alternatives = 0;
  }
  const std::vector<Sample> samples = network.sample(requests);
  for (size_t row = 0; row < rows.size(); row++) {
    Draft& draft = *rows[row];
    const auto [token, logprob] = samples[row].chosen;
    // A drafter whose output is not a number harms nobody.
    draft.complete |= token < 0;
    if (draft.complete) continue;
    draft.tokens.push_back({token, std::exp(logprob)});
    if (draft.sequence->request.return_logits) {
      draft.sequence->report.draft_logits.push_back(
          {draft.sequence->length(), static_cast<int>(draft.tokens.size()) - 1, network.logits(static_cast<int>(row))});
    }
  }
}

}  // namespace rekindle
