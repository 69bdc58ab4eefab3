#include "model/parts/layer_inputs.h"

namespace rekindle {

LayerInputs::LayerInputs(const Field& spec, int layers, int vocabulary, Input& stream, Weights& weights,
                         Scratch& scratch)
    : width(spec["width"].integer(1, 1 << 14)),
      embedding_(spec["embedding"].tensor()),
      embedding_scale_(spec["embeddingScale"].as<float>()),
      scale_(spec["scale"].as<float>()),
      stream_(stream),
      projection_(weights.linear(spec["projection"], layers * width, stream)),
      norm_(weights.norm(spec["norm"], width)),
      projected_(scratch.floats("projected layer inputs", layers * width)),
      embedded_(scratch.floats("embedded layer inputs", layers * width)) {
  spec["norm"].require(static_cast<bool>(norm_), "a norm");
  spec["embedding"].require(embedding_.rows >= vocabulary && embedding_.columns == layers * width,
                            "a table with a row for each token, and columns for each layer");
}

void LayerInputs::look_up(std::span<const Token> tokens) const {
  const size_t columns = embedding_.columns;
  std::vector<std::byte> blocks(row_bytes(embedding_.type, embedding_.columns));
  std::vector<float> values(tokens.size() * columns);
  for (size_t row = 0; row < tokens.size(); row++) {
    embedding_.read(tokens[row], 1, blocks.data());
    const std::span own = std::span(values).subspan(row * columns, columns);
    dequantize(embedding_.type, blocks.data(), own);
    for (float& value : own) value *= embedding_scale_;
  }
  embedded_->write(0, values);
}

void LayerInputs::project(Device& device) const {
  device.matmul({std::array{projection_.get()}, *stream_.operand, *projected_});
}

void LayerInputs::gate(Device& device, int layer, const Floats& gate, Operand& output) const {
  device.gate_layer_input({gate, *projected_, *embedded_, layer * width, *norm_.weight, norm_.epsilon, scale_, output});
}

void LayerInputs::move_row(int to, int from) const {
  for (Floats* rows : {projected_.get(), embedded_.get()}) rows->copy_rows(to, *rows, from, 1);
}

}  // namespace rekindle
