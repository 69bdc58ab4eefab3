#include "model/dflash.h"

#include <algorithm>

namespace rekindle {

namespace {

constexpr int kLongestBlock = 64;

DflashSettings read_settings(const Field& spec, const Decoder& layers) {
  int longest = kLongestBlock;
  for (const KvLayerSpec& layer : layers.parts().kv.layers())
    longest = std::min(longest, layer.window > 0 ? layer.window : longest);
  const int block_length = spec["blockLength"].integer(2, longest);
  const int last_token = layers.shape().vocabulary - 1;
  const bool from_anchor = spec["draftsFromAnchor"].value_or(false);
  std::vector<Token> head_tokens;
  for (const Field& token : spec["headTokens"].items()) head_tokens.push_back(token.integer(0, last_token));
  spec["headTokens"].require(layers.head_rows() == (head_tokens.empty() ? last_token + 1 : std::ssize(head_tokens)),
                             "one for each row of a head that is not the target's");
  spec["headTokens"].require(head_tokens.empty() || !spec["selector"].present(), "absent with a selector");
  return {spec["maskToken"].integer(0, last_token),
          block_length,
          spec["draftTokens"].integer(1, from_anchor ? block_length : block_length - 1),
          spec["argmax"].value_or(true),
          from_anchor,
          std::move(head_tokens)};
}

}  // namespace

Dflash::Dflash(const Field& spec, std::unique_ptr<Decoder> layers, Decoder& target)
    : FeatureDraft(std::move(layers)),
      settings(read_settings(spec, *layers_)),
      follows_rope_sections(target.shape().has_rope_sections) {
  Parts& parts = layers_->parts();
  const std::vector<Field> taps = spec["taps"].items();
  spec["taps"].require(!taps.empty() && taps.size() <= target.layers().size(), "some of the target's layers");
  const int width = static_cast<int>(taps.size()) * parts.width;
  features_ = parts.scratch.shared_floats("features", width);
  backlog_features_ = parts.scratch.floats("backlog", width);
  context_ = parts.scratch.floats("context", parts.width);
  scaled_ = &parts.scratch.input("features", width);
  feature_norm_ = parts.weights.norm(spec["featureNorm"], width);
  projection_ = parts.weights.linear(spec["context"], parts.width, *scaled_);
  context_norm_ = required_norm(spec["contextNorm"], parts);
  spec["featureNorm"].require(static_cast<bool>(feature_norm_), "a norm");
  for (int tap = 0; tap < std::ssize(taps); tap++) {
    target.read_after(
        taps[tap].integer(0, static_cast<int>(target.layers().size()) - 1),
        [this, column = tap * parts.width](ResidualStream& stream) { stream.copy_to(*features_, column); });
  }
  if (spec["selector"].present()) {
    selector.emplace(spec["selector"], *layers_);
  } else if (spec["markovHead"].present()) {
    markov_head.emplace(spec["markovHead"], *layers_);
  }
  spec.require_all_read();
}

void Dflash::attach(Device& device) {
  BatchLimits only_stores = shape().limits;
  only_stores.heads = 0;
  context_program_ = device.make_program(only_stores, [this, &device] { store_context(device); });
  if (markov_head) markov_head->attach(device);
}

// Every layer makes its keys and values from the same rows.
void Dflash::store_context(Device& device) const {
  device.norm({*backlog_features_, nullptr, *feature_norm_.weight, feature_norm_.epsilon, *scaled_->operand});
  device.matmul({std::array{projection_.get()}, *scaled_->operand, *context_});
  device.norm({*context_, nullptr, *context_norm_.weight, context_norm_.epsilon, *layers_->parts().normed.operand});
  for (const Layer& layer : layers_->layers()) layer.mixer().remember(device);
}

void Dflash::keep_features(const Segment& segment) {
  const int row = add_to_backlog(segment, std::vector<Token>(segment.rows));
  backlog_features_->copy_rows(row, *features_, segment.first_row, segment.rows);
  store_long_backlog();
}

// A block's keys and values lie in the slots past the context, which later features overwrite.
void Dflash::forward(const Batch& batch) {
  store_backlog();
  layers_->forward(batch);
}

}  // namespace rekindle
