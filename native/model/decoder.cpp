#include "model/decoder.h"

#include <utility>

namespace rekindle {

Decoder::Decoder(const Field& spec, const Decoder* lender)
    : parts_(spec["embedding"].tensor().columns),
      shape_{{}, {}, spec["embedding"].tensor().rows},
      trained_context_(spec["trainedContext"].integer(2, kMaxPositions)),
      embedding_scale_(spec["embeddingScale"].value_or(1.F)),
      logit_scale_(spec["logitScale"].value_or(1.F)),
      logit_cap_(spec["logitCap"].value_or(0.F)),
      residual_(parts_.scratch.floats("residual", parts_.width)),
      delta_(parts_.scratch.floats("delta", parts_.width)),
      logits_(parts_.scratch.floats("logits", shape_.vocabulary, RowSet::kScored)),
      last_(parts_.scratch.input("last", parts_.width, RowSet::kScored)) {
  const Field embedding = spec["embedding"];
  embedding.require(parts_.width <= kMaxWidth && shape_.vocabulary <= 1 << 22, "smaller");
  if (lender != nullptr) {
    embedding.require(parts_.width == lender->parts_.width && shape_.vocabulary == lender->shape_.vocabulary,
                      "the target's");
    embedding_ = lender->embedding_, head_ = lender->head_, head_type_ = lender->head_type_;
  } else {
    const Field head = spec["head"];
    embedding_ = parts_.weights.matrix(embedding, shape_.vocabulary, parts_.width);
    head_ = head.present() ? parts_.weights.matrix(head, shape_.vocabulary, parts_.width) : embedding_;
    head_type_ = (head.present() ? head : embedding).tensor().type;
  }
  last_.readers.insert(head_type_);
  embedding_norm_ = parts_.weights.norm(spec["embeddingNorm"], parts_.width);
  final_norm_ = required_norm(spec["finalNorm"], parts_);
  for (const Field& layer : spec["layers"].items()) layers_.emplace_back(layer, parts_);
  spec["layers"].require(!parts_.kv.layers().empty(), "one or more, with attention in at least one");
  shape_.has_rope_sections = parts_.kv.has_rope_sections();
  spec.require_all_read();
}

void Decoder::load(Device& device, const BatchLimits& limits) {
  device_ = &device;
  shape_.limits = parts_.kv.with_heads(limits);
  parts_.weights.load(device);
  parts_.scratch.allocate(device, limits);
}

void Decoder::attach(const KvPlan& plan, std::vector<PageGroup> groups, int context, StateCounts states) {
  shape_.states = states;
  if (states.running > 0) shape_.limits.segments = states.running;
  parts_.states.attach(*device_, shape_.limits, states);
  shape_.groups = std::move(groups);
  shape_.limits.context = context;
  shape_.limits.page_groups = static_cast<int>(shape_.groups.size());
  parts_.kv.attach(*device_, plan, shape_.groups, context);
  program_ = device_->make_program(shape_.limits, [this] { embed(), run_layers(true); });
}

void Decoder::forward(const Batch& batch) {
  if (supplied_.empty() && !batch.scored_rows.empty()) return program_->run(batch);
  program_->run_once(batch, [&] {
    embed();
    for (const auto& [first_row, values] : std::exchange(supplied_, {})) residual_->write(first_row, values);
    run_layers(!batch.scored_rows.empty());
  });
}

void Decoder::commit(const Segment& kept) {
  const SegmentState& state = kept.state;
  if (state.id != kNoState && kept.rows > state.certain_rows)
    parts_.states.store().replay(state.id, state.first_journal_row, kept.rows - state.certain_rows);
}

void Decoder::embed() {
  device_->embed(*embedding_, embedding_scale_, *residual_);
  if (embedding_norm_) device_->normalize(*residual_, *embedding_norm_.weight, embedding_norm_.epsilon);
}

void Decoder::run_layers(bool wants_logits) {
  if (input_editor_) input_editor_(*residual_);
  ResidualStream stream(*device_, *residual_, *delta_);
  for (int index = 0; index < std::ssize(layers_); index++) {
    // Nothing would read the last layer's output.
    if (!wants_logits && index + 1 == std::ssize(layers_) && !readers_.contains(index))
      return layers_[index].remember(*device_, stream);
    layers_[index].run(*device_, stream);
    for (auto [reader, end] = readers_.equal_range(index); reader != end; ++reader) reader->second(stream);
  }
  if (head_reader_) head_reader_(stream);
  stream.normalize(final_norm_, last_, RowSet::kScored);
  device_->matmul({std::array{Projection{head_.get(), nullptr}}, *last_.operand, *logits_, RowSet::kScored});
  if (logit_scale_ != 1 || logit_cap_ > 0) device_->cap_logits(*logits_, logit_scale_, logit_cap_);
}

std::vector<float> Decoder::logits(int row) {
  std::vector<float> values(shape_.vocabulary);
  logits_->read(row, values);
  return values;
}

}  // namespace rekindle
