// An input of its own for every layer, made of the first layer's input and of a second embedding.
#pragma once
#include "model/parts/weights.h"

namespace rekindle {

// The second embedding has billions of weights, of which a token reads one row. So it stays in its file, and the rows
// of each batch are read on the host.
class LayerInputs {
 public:
  // `stream` is what the matrices read of the residual stream.
  LayerInputs(const Field& spec, int layers, int vocabulary, Input& stream, Weights& weights, Scratch& scratch);

  // Outside a program, before each batch.
  void look_up(std::span<const Token> tokens) const;
  // From `stream`, which holds the first layer's input.
  void project(Device& device) const;
  // output = gelu(gate) * the layer's input.
  void gate(Device& device, int layer, const Floats& gate, Operand& output) const;
  // Outside a program. A row of the batch takes the place of another.
  void move_row(int to, int from) const;

  const int width;  // of one layer's input

 private:
  const MatrixSource embedding_;
  const float embedding_scale_, scale_;
  const Input& stream_;
  const Linear projection_;
  const Norm norm_;
  const Later<Floats> projected_, embedded_;
};

}  // namespace rekindle
