// A network that guesses the target's tokens. models/spec.ts explains the fields.
#pragma once
#include "model/model_spec.h"

namespace rekindle {

struct DflashSpec {
  MatrixSource context, context_norm;
  std::vector<int> taps;
  Token mask_token = 0;
  int block_length = 0;
  int guesses = 0;
  bool argmax = true;
};

struct DraftSpec {
  ModelSpec network;                 // a DFlash draft's embedding is the target's
  std::optional<DflashSpec> dflash;  // absent for a language model of its own

  // Throws unless it fits the target.
  void validate(const ModelSpec& target) const;
  [[nodiscard]] std::vector<MatrixSource> tensors() const;  // without those that it shares with the target
};

}  // namespace rekindle
