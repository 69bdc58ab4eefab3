// DFlash2's selector. It scores the likeliest tokens of each row by how well they follow the token before.
#pragma once
#include "model/decoder.h"

namespace rekindle {

// A row reads a few rows of its two tables, so they stay in their file and the host does the sums.
class Selector {
 public:
  // `layers` must not have been loaded.
  Selector(const Field& spec, Decoder& layers);

  // After a pass of the layers with this many scored rows.
  void read_gates(int rows);
  // For each candidate of that scored row: its log-probability, plus how well it follows `previous`.
  [[nodiscard]] std::vector<float> scores(int row, Token previous, std::span<const Candidate> candidates) const;

  const int candidate_count;

 private:
  const MatrixSource predecessors_, successors_;
  const Later<Floats> device_gates_;
  std::vector<float> gates_;
};

}  // namespace rekindle
