#include "model/assistant.h"

namespace rekindle {

Assistant::Assistant(const Field& spec, Decoder& layers, Decoder& target)
    : layers(layers),
      target(target),
      joined_(layers.parts().scratch.input("joined", 2 * target.parts().width, RowSet::kScored)) {
  Parts& parts = layers.parts();
  const int width = target.parts().width;
  spec.require(parts.states.empty() && parts.kv.layers() == target.parts().kv.layers(),
               "for layers that all read the target's KV");
  spec.require(layers.shape().vocabulary == target.shape().vocabulary, "for layers with the target's vocabulary");
  projection_ = parts.weights.linear(spec["input"], parts.width, joined_);
  own_rows_ = layers.beside_head(spec["output"], width);
  target_rows_ = parts.scratch.floats("target's hidden", width);
  slots_ = parts.scratch.floats("drafted hidden", width, RowSet::kScored);
  embedded_ = parts.scratch.floats("target's embedding", width, RowSet::kScored);
  hidden_ = parts.scratch.floats("hidden", width, RowSet::kScored);
  spec.require_all_read();

  target.read_before_head(
      [this](ResidualStream& stream) { stream.normalize_to(this->target.final_norm(), *target_rows_); });
  // Its own embedding serves only as its head.
  layers.edit_input([this](Floats& input) {
    this->target.embed(*embedded_);
    device_->join(*embedded_, *hidden_, *joined_.operand);
    device_->matmul({std::array{projection_.get()}, *joined_.operand, input});
  });
}

void Assistant::forward(const Batch& batch, std::span<const Origin> origins) {
  for (int row = 0; row < std::ssize(origins); row++) {
    const auto& [slot, target_row] = origins[row];
    hidden_->copy_rows(row, target_row ? *target_rows_ : *slots_, target_row.value_or(slot), 1);
  }
  layers.forward(batch);
  for (int row = 0; row < std::ssize(origins); row++) slots_->copy_rows(origins[row].slot, *own_rows_, row, 1);
}

}  // namespace rekindle
