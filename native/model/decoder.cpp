#include "model/decoder.h"

#include <algorithm>
#include <utility>

namespace rekindle {

Decoder::Decoder(Device& device, const ModelSpec& spec, const BatchLimits& limits, const Decoder* target)
    : device_(device),
      shape_{spec.with_heads(limits), {}, spec.vocabulary()},
      heads_(spec.heads),
      whole_segments_(target != nullptr),
      gates_attention_(spec.gates_attention()),
      epsilon_(spec.norm_epsilon),
      post_epsilon_(spec.post_norm_epsilon),
      logit_scale_(spec.logit_scale),
      logit_cap_(spec.logit_cap),
      rope_spec_(spec.rope),
      embedding_(target != nullptr ? target->embedding_ : load_matrix(spec.embedding)),
      final_gain_(load_vector(spec.final_norm)),
      head_{target != nullptr ? target->head_.matrix
            : spec.head       ? load_matrix(*spec.head)
                              : embedding_,
            nullptr} {
  for (const LayerSpec& layer : spec.layers) layers_.push_back(load_layer(layer));
  residual_ = device.make_floats(limits.rows, spec.width());
  delta_ = device.make_floats(limits.rows, spec.width());
  qkv_ =
      device.make_floats(limits.rows, ((gates_attention_ ? 2 : 1) * spec.heads + 2 * spec.kv_heads) * spec.head_size);
  logits_ = device.make_floats(limits.scored_rows, spec.vocabulary());
  normed_ = device.make_operand(limits.rows, spec.width(), types_of({&Layer::qkv, &Layer::router, &Layer::gate_up}));
  attended_ = device.make_operand(limits.rows, spec.heads * spec.head_size, types_of({&Layer::output}));
  if (spec.routing) {
    scores_ = device.make_floats(limits.rows, spec.experts());
    expert_space_ = device.make_expert_space({*spec.routing, spec.width(), spec.ffn_width()}, limits.rows,
                                             types_of({&Layer::gate_up}), types_of({&Layer::down}));
  } else {
    gate_up_ = device.make_floats(limits.rows, 2 * spec.ffn_width());
    gated_ = device.make_operand(limits.rows, spec.ffn_width(), types_of({&Layer::down}));
  }
  if (spec.norms_embedding) {
    embedding_gain_ = device.make_floats(1, spec.width());
    embedding_gain_->write(0, std::vector(spec.width(), 1.F));
  }
  last_ = device.make_operand(limits.scored_rows, spec.width(), {&head_.matrix->type, 1});
  context_kv_ = device.make_floats(limits.rows, 2 * spec.kv_heads * spec.head_size);
}

const Matrix* Decoder::load_matrix(const MatrixSource& source) {
  return static_cast<const Matrix*>(weights_.emplace_back(device_.load_matrix(source)).get());
}

const Floats* Decoder::load_vector(const std::optional<MatrixSource>& source) {
  if (!source) return nullptr;
  std::vector<std::byte> bytes(row_bytes(source->type, source->columns));
  std::vector<float> values(source->columns);
  source->read(0, 1, bytes.data());
  dequantize(source->type, bytes.data(), values);
  auto floats = device_.make_floats(1, source->columns);
  floats->write(0, values);
  return static_cast<const Floats*>(weights_.emplace_back(std::move(floats)).get());
}

Projection Decoder::load_linear(const LinearSpec& linear) {
  return {load_matrix(linear.weight), load_vector(linear.bias)};
}

Decoder::Layer Decoder::load_layer(const LayerSpec& spec) {
  Layer layer{.window = spec.window,
              .rotates = spec.rotates,
              .attention_gain = load_vector(spec.attention_norm),
              .query_gain = load_vector(spec.query_norm),
              .key_gain = load_vector(spec.key_norm),
              .sinks = load_vector(spec.sinks),
              .attention_post_gain = load_vector(spec.attention_post_norm),
              .ffn_gain = load_vector(spec.ffn_norm),
              .ffn_post_gain = load_vector(spec.ffn_post_norm),
              .qkv = {load_linear(spec.query), load_linear(spec.key), load_linear(spec.value)}};
  if (spec.attention_gate) layer.qkv.push_back(load_linear(*spec.attention_gate));
  layer.output = {load_linear(spec.output)};
  if (spec.router) layer.router = {load_linear(*spec.router)};
  layer.gate_up = {load_linear(spec.gate), load_linear(spec.up)};
  layer.down = {load_linear(spec.down)};
  return layer;
}

std::vector<WeightType> Decoder::types_of(std::initializer_list<std::vector<Projection> Layer::*> products) const {
  std::vector<WeightType> readers;
  for (const Layer& layer : layers_) {
    for (const auto product : products) {
      for (const Projection& part : layer.*product) {
        if (std::find(readers.begin(), readers.end(), part.matrix->type) == readers.end())
          readers.push_back(part.matrix->type);
      }
    }
  }
  return readers;
}

void Decoder::attach_kv(const KvPlan& plan, std::vector<PageGroup> groups, int context) {
  shape_.groups = std::move(groups);
  shape_.limits.context = context;
  shape_.limits.page_groups = static_cast<int>(shape_.groups.size());
  for (size_t layer = 0; layer < layers_.size(); layer++) layers_[layer].kv = plan.place(layer);
  rope_ = device_.make_rope(rope_spec_, context);
  for (size_t group = 0; group < shape_.groups.size(); group++) {
    stores_.push_back(device_.make_kv_store(plan.shapes()[group], shape_.groups[group].pages));
  }
  program_ = device_.make_program(shape_.limits, [this] { operations(); });
}

void Decoder::forward(const Batch& batch) {
  const bool taps_last = std::ranges::find(taps_, std::ssize(layers_) - 1) != taps_.end();
  // The last layer's results would go unread.
  only_kv_wanted_ = batch.scored_rows.empty() && !taps_last;
  program_->run(batch);
}

void Decoder::operations() {
  device_.embed(*embedding_, *residual_);
  if (embedding_gain_) device_.normalize(*residual_, *embedding_gain_, epsilon_);
  for (const auto& [first_row, values] : std::exchange(supplied_, {})) residual_->write(first_row, values);
  const Floats *delta = nullptr, *post_gain = nullptr;
  for (const Layer& layer : layers_) {
    norm(post_gain, {*residual_, delta, *layer.attention_gain, epsilon_, *normed_});
    if (only_kv_wanted_ && &layer == &layers_.back()) return store_kv(layer);
    device_.matmul({layer.qkv, *normed_, *qkv_});
    attention(layer, *qkv_, heads_);
    device_.matmul({layer.output, *attended_, *delta_});
    delta = delta_.get();
    norm(layer.attention_post_gain, {*residual_, delta, *layer.ffn_gain, epsilon_, *normed_});
    feed_forward(layer);
    post_gain = layer.ffn_post_gain;
    for (int tap = 0; tap < std::ssize(taps_); tap++) {
      if (&layers_[taps_[tap]] != &layer) continue;
      if (post_gain != nullptr) device_.normalize(*delta_, *std::exchange(post_gain, nullptr), post_epsilon_);
      device_.tap({*residual_, *delta_, *features_, tap * residual_->width});
    }
  }
  norm(post_gain, {*residual_, delta, *final_gain_, epsilon_, *last_, RowSet::kScored});
  device_.matmul({{&head_, 1}, *last_, *logits_, RowSet::kScored});
  if (logit_scale_ != 1 || logit_cap_ > 0) device_.cap_logits(*logits_, logit_scale_, logit_cap_);
}

void Decoder::norm(const Floats* post_gain, const NormOp& op) {
  if (post_gain == nullptr) return device_.norm(op);
  device_.normalize_and_norm(*delta_, *post_gain, post_epsilon_, op);
}

void Decoder::feed_forward(const Layer& layer) {
  if (expert_space_) {
    device_.matmul({layer.router, *normed_, *scores_});
    device_.experts({*scores_, *normed_, layer.gate_up[0], layer.gate_up[1], layer.down[0], *expert_space_, *delta_});
    return;
  }
  device_.matmul({layer.gate_up, *normed_, *gate_up_});
  device_.swiglu(*gate_up_, *gated_);
  device_.matmul({layer.down, *gated_, *delta_});
}

void Decoder::attention(const Layer& layer, Floats& qkv, int heads) {
  device_.attention({qkv, heads, layer.query_gain, layer.key_gain, epsilon_, *rope_, *stores_[layer.kv.group],
                     layer.kv.group, layer.kv.layer, layer.window, *attended_, whole_segments_, layer.rotates,
                     gates_attention_, heads > 0 ? layer.sinks : nullptr});
}

const Floats& Decoder::tap(std::vector<int> layers) {
  taps_ = std::move(layers);
  features_ = device_.make_floats(shape_.limits.rows, static_cast<int>(taps_.size()) * residual_->width);
  return *features_;
}

void Decoder::store_context(Floats& context, const Floats& gain) {
  device_.norm({context, nullptr, gain, epsilon_, *normed_});
  for (const Layer& layer : layers_) store_kv(layer);
}

void Decoder::store_kv(const Layer& layer) {
  device_.matmul({std::span(layer.qkv).subspan(1, 2), *normed_, *context_kv_});
  attention(layer, *context_kv_, 0);
}

std::vector<float> Decoder::logits(int row) {
  std::vector<float> values(shape_.vocabulary);
  logits_->read(row, values);
  return values;
}

}  // namespace rekindle
