#include "model/decoder.h"

#include <algorithm>

namespace rekindle {

Decoder::Decoder(Device& device, const ModelSpec& spec, const BatchLimits& limits, const Decoder* target)
    : device_(device),
      shape_{limits, {}, spec.vocabulary()},
      heads_(spec.heads),
      whole_segments_(target != nullptr),
      epsilon_(spec.norm_epsilon),
      rope_spec_(spec.rope),
      embedding_(target != nullptr ? target->embedding_ : load_matrix(spec.embedding)),
      final_gain_(load_vector(spec.final_norm)),
      head_{target != nullptr ? target->head_.matrix
            : spec.head       ? load_matrix(*spec.head)
                              : embedding_,
            nullptr} {
  for (const LayerSpec& layer : spec.layers) {
    layers_.push_back({layer.window,
                       load_vector(layer.attention_norm),
                       load_vector(layer.query_norm),
                       load_vector(layer.key_norm),
                       load_vector(layer.ffn_norm),
                       {load_linear(layer.query), load_linear(layer.key), load_linear(layer.value)},
                       {load_linear(layer.output)},
                       {load_linear(layer.gate), load_linear(layer.up)},
                       {load_linear(layer.down)},
                       {}});
  }
  residual_ = device.make_floats(limits.rows, spec.width());
  delta_ = device.make_floats(limits.rows, spec.width());
  qkv_ = device.make_floats(limits.rows, (spec.heads + 2 * spec.kv_heads) * spec.head_size);
  gate_up_ = device.make_floats(limits.rows, 2 * spec.ffn_width());
  logits_ = device.make_floats(limits.scored_rows, spec.vocabulary());
  normed_ = operand_for(spec.width(), {&Layer::qkv, &Layer::gate_up});
  attended_ = operand_for(spec.heads * spec.head_size, {&Layer::output});
  gated_ = operand_for(spec.ffn_width(), {&Layer::down});
  last_ = device.make_operand(limits.scored_rows, spec.width(), {&head_.matrix->type, 1});
  if (target != nullptr) context_kv_ = device.make_floats(limits.rows, 2 * spec.kv_heads * spec.head_size);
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

std::unique_ptr<Operand> Decoder::operand_for(int width,
                                              std::initializer_list<std::vector<Projection> Layer::*> products) {
  std::vector<WeightType> readers;
  for (const Layer& layer : layers_) {
    for (const auto product : products) {
      for (const Projection& part : layer.*product) {
        if (std::find(readers.begin(), readers.end(), part.matrix->type) == readers.end())
          readers.push_back(part.matrix->type);
      }
    }
  }
  return device_.make_operand(shape_.limits.rows, width, readers);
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

void Decoder::operations() {
  device_.embed(*embedding_, *residual_);
  const Floats* delta = nullptr;
  for (const Layer& layer : layers_) {
    device_.norm({*residual_, delta, *layer.attention_gain, epsilon_, *normed_});
    device_.matmul({layer.qkv, *normed_, *qkv_});
    attention(layer, *qkv_, heads_);
    device_.matmul({layer.output, *attended_, *delta_});
    delta = delta_.get();
    device_.norm({*residual_, delta, *layer.ffn_gain, epsilon_, *normed_});
    device_.matmul({layer.gate_up, *normed_, *gate_up_});
    device_.swiglu(*gate_up_, *gated_);
    device_.matmul({layer.down, *gated_, *delta_});
    for (int tap = 0; tap < std::ssize(taps_); tap++) {
      if (&layers_[taps_[tap]] == &layer) device_.tap({*residual_, *delta_, *features_, tap * residual_->width});
    }
  }
  device_.norm({*residual_, delta, *final_gain_, epsilon_, *last_, RowSet::kScored});
  device_.matmul({{&head_, 1}, *last_, *logits_, RowSet::kScored});
}

void Decoder::attention(const Layer& layer, Floats& qkv, int heads) {
  device_.attention({qkv, heads, layer.query_gain, layer.key_gain, epsilon_, *rope_, *stores_[layer.kv.group],
                     layer.kv.group, layer.kv.layer, layer.window, *attended_, whole_segments_});
}

const Floats& Decoder::tap(std::vector<int> layers) {
  taps_ = std::move(layers);
  features_ = device_.make_floats(shape_.limits.rows, static_cast<int>(taps_.size()) * residual_->width);
  return *features_;
}

void Decoder::store_context(Floats& context, const Floats& gain) {
  device_.norm({context, nullptr, gain, epsilon_, *normed_});
  for (const Layer& layer : layers_) {
    device_.matmul({std::span(layer.qkv).subspan(1), *normed_, *context_kv_});
    attention(layer, *context_kv_, 0);
  }
}

std::vector<float> Decoder::logits(int row) {
  std::vector<float> values(shape_.vocabulary);
  logits_->read(row, values);
  return values;
}

}  // namespace rekindle
