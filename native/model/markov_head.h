// DSpark's Markov head. It adds to a row's logits a bias that depends on the token drafted before, so the rows of a
// block are finished one after another.
#pragma once
#include "model/decoder.h"

namespace rekindle {

class MarkovHead {
 public:
  // `layers` must not have been loaded.
  MarkovHead(const Field& spec, Decoder& layers);
  void attach(Device& device);

  // Finishes these scored rows of the layers' last pass, each behind its previous token. The calls below count the rows
  // in this order.
  void run(std::span<const int> rows, std::vector<Token> previous);
  std::vector<Sample> sample(std::span<const SampleRequest> requests) { return device_->sample(*logits_, requests); }
  [[nodiscard]] std::vector<float> logits(int row) const;
  // The chance that each row's token is accepted. Empty if the draft has no confidence head.
  [[nodiscard]] std::vector<float> confidences(int rows) const;

 private:
  void add_biases() const;

  const Decoder& layers_;
  Input& previous_;
  Later<Matrix> embedding_;
  Linear bias_, previous_confidence_;
  Later<Floats> ones_, embedded_, biases_, logits_;
  Later<Floats> hidden_scores_, previous_scores_, scores_;  // the two parts of the confidence's logit, and their sum
  Device* device_ = nullptr;
  std::unique_ptr<Program> program_;
};

}  // namespace rekindle
