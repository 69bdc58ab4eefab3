#include "model/selector.h"

#include <numeric>

namespace rekindle {

Selector::Selector(const Field& spec, Decoder& layers)
    : candidate_count(spec["candidates"].integer(1, kMaxAlternatives)),
      predecessors_(spec["predecessors"].tensor()),
      successors_(spec["successors"].tensor()),
      device_gates_(layers.beside_head(spec["gate"], predecessors_.columns)) {
  const auto fits = [&](const MatrixSource& table) {
    return table.rows >= layers.shape().vocabulary && table.columns == predecessors_.columns;
  };
  spec.require(fits(predecessors_) && fits(successors_), "of two tables of one width, with a row for each token");
}

void Selector::read_gates(int rows) {
  gates_.resize(static_cast<size_t>(rows) * device_gates_->width);
  device_gates_->read(0, gates_);
}

std::vector<float> Selector::scores(int row, Token previous, std::span<const Candidate> candidates) const {
  std::vector<float> context = read_floats(predecessors_, previous, 1);
  std::ranges::transform(context, std::span(gates_).subspan(row * context.size()), context.begin(), std::multiplies());
  std::vector<float> scores;
  for (const auto [token, logprob] : candidates) {
    const std::vector<float> successor = read_floats(successors_, token, 1);
    scores.push_back(std::inner_product(context.begin(), context.end(), successor.begin(), logprob));
  }
  return scores;
}

}  // namespace rekindle
