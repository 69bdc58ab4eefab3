#include "model/mtp.h"

namespace rekindle {

Mtp::Mtp(const Field& spec, std::unique_ptr<Decoder> layers, Decoder& target)
    : FeatureDraft(std::move(layers)), target_(target) {
  Parts& parts = layers_->parts();
  spec.require(!target.parts().states.empty() && parts.width == target.parts().width,
               "for a target of its width, with recurrent layers");
  target_rows_ = parts.scratch.floats("target's hidden", parts.width);
  own_rows_ = parts.scratch.floats("own hidden", parts.width);
  previous_ = parts.scratch.floats("previous hidden", parts.width);
  joined_ = &parts.scratch.input("joined", 2 * parts.width);
  embedding_norm_ = required_norm(spec["embeddingNorm"], parts);
  hidden_norm_ = required_norm(spec["hiddenNorm"], parts);
  projection_ = parts.weights.linear(spec["projection"], parts.width, *joined_);
  spec.require_all_read();

  target.read_after(static_cast<int>(target.layers().size()) - 1,
                    [this](ResidualStream& stream) { stream.normalize_to(target_.final_norm(), *target_rows_); });
  layers_->edit_input([this](Floats& embeddings) { mix_input(embeddings); });
  layers_->read_before_head([this](ResidualStream& stream) { stream.normalize_to(layers_->final_norm(), *own_rows_); });
}

void Mtp::attach(Device& device) {
  device_ = &device;
  hidden_ = device.make_floats(target_.shape().states.total(), previous_->width);
  drafted_ = device.make_floats(target_.shape().states.running, previous_->width);
}

void Mtp::mix_input(Floats& embeddings) const {
  device_->normalize(embeddings, *embedding_norm_.weight, embedding_norm_.epsilon);
  device_->normalize(*previous_, *hidden_norm_.weight, hidden_norm_.epsilon);
  device_->join(embeddings, *previous_, *joined_->operand);
  device_->matmul({std::array{projection_.get()}, *joined_->operand, embeddings});
}

void Mtp::keep(const Segment& segment, std::span<const Token> tokens, std::span<const Supplied> images) {
  if (segment.rows == 0) return;
  const int row = add_to_backlog(segment, tokens);
  previous_->copy_rows(row, *hidden_, segment.state.id, 1);
  if (segment.rows > 1) previous_->copy_rows(row + 1, *target_rows_, segment.first_row, segment.rows - 1);
  hidden_->copy_rows(segment.state.id, *target_rows_, segment.first_row + segment.rows - 1, 1);
  for (const auto [at, id] : segment.state.snapshots) hidden_->copy_rows(id, *target_rows_, segment.first_row + at, 1);
  for (const Supplied& image : images) layers_->supply(row + image.first_row, image.values);
  // An image's rows are freed after this step.
  images.empty() ? store_long_backlog() : store_backlog();
}

// The drafted rows' keys and values lie in the slots past the context, which `keep` overwrites.
void Mtp::forward(const Batch& batch) {
  store_backlog();
  Batch stateless = batch;
  for (Segment& segment : stateless.segments) {
    const SegmentState state = std::exchange(segment.state, {});
    previous_->copy_rows(segment.first_row, state.certain_rows > 0 ? *hidden_ : *drafted_, state.id, 1);
  }
  layers_->forward(stateless);
  for (const Segment& segment : batch.segments) drafted_->copy_rows(segment.state.id, *own_rows_, segment.first_row, 1);
}

}  // namespace rekindle
