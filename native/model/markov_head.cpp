#include "model/markov_head.h"

#include <cmath>

namespace rekindle {

MarkovHead::MarkovHead(const Field& spec, Decoder& layers)
    : layers_(layers),
      previous_(layers.parts().scratch.input("previous token", spec["embedding"].tensor().columns, RowSet::kScored)) {
  Weights& weights = layers.parts().weights;
  const auto floats = [&](const char* role, int width) {
    return layers.parts().scratch.floats(role, width, RowSet::kScored);
  };
  embedding_ = weights.matrix(spec["embedding"], layers.shape().vocabulary, previous_.width);
  bias_ = weights.linear(spec["bias"], layers.head_rows(), previous_);
  ones_ = weights.ones(previous_.width);
  embedded_ = floats("previous token", previous_.width);
  biases_ = floats("biases", layers.head_rows()), logits_ = floats("biased logits", layers.head_rows());
  if (!spec["confidence"].present()) return;
  hidden_scores_ = layers.beside_head(spec["confidence"], 1);
  scores_ = floats("confidence", 1);
  if (!spec["previousConfidence"].present()) return;
  previous_confidence_ = weights.linear(spec["previousConfidence"], 1, previous_);
  previous_scores_ = floats("previous token's confidence", 1);
}

void MarkovHead::attach(Device& device) {
  device_ = &device;
  const int rows = layers_.shape().limits.scored_rows;
  program_ = device.make_program({rows, 0, 1, rows, 0}, [this] { add_biases(); });
}

void MarkovHead::add_biases() const {
  device_->embed(*embedding_, 1, *embedded_);
  pass_to(*device_, *embedded_, *ones_, *previous_.operand);
  device_->matmul({std::array{bias_.get()}, *previous_.operand, *biases_});
  device_->add({*logits_, *biases_, nullptr});
  if (!previous_confidence_) return;
  device_->matmul({std::array{previous_confidence_.get()}, *previous_.operand, *previous_scores_});
  device_->add({*scores_, *previous_scores_, nullptr});
}

void MarkovHead::run(std::span<const int> rows, std::vector<Token> previous) {
  const int count = static_cast<int>(rows.size());
  for (int index = 0; index < count; index++) {
    logits_->copy_rows(index, layers_.logit_rows(), rows[index], 1);
    if (scores_) scores_->copy_rows(index, *hidden_scores_, rows[index], 1);
  }
  program_->run({std::move(previous), {{0, count, 0, {}}}, {}});
}

std::vector<float> MarkovHead::logits(int row) const {
  std::vector<float> values(logits_->width);
  logits_->read(row, values);
  return values;
}

std::vector<float> MarkovHead::confidences(int rows) const {
  if (!scores_) return {};
  std::vector<float> values(rows);
  scores_->read(0, values);
  for (float& value : values) value = 1 / (1 + std::exp(-value));
  return values;
}

}  // namespace rekindle
