#include "model/model_spec.h"

#include <stdexcept>
#include <string>

namespace rekindle {
namespace {

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::invalid_argument("the model cannot run: " + problem);
}

// Calls visit(name, tensor, rows, columns) with the shape that each tensor must have.
template <class Visit>
void for_each_tensor(const ModelSpec& spec, Visit visit) {
  const int width = spec.width(), queries = spec.heads * spec.head_size, keys = spec.kv_heads * spec.head_size;
  visit("the embedding", spec.embedding, spec.vocabulary(), width);
  visit("the final norm", spec.final_norm, 1, width);
  if (spec.head) visit("the head", *spec.head, spec.vocabulary(), width);
  for (size_t index = 0; index < spec.layers.size(); index++) {
    const LayerSpec& layer = spec.layers[index];
    const std::string prefix = "layer " + std::to_string(index) + "'s ";
    const auto linear = [&](const std::string& name, const LinearSpec& part, int rows, int columns) {
      visit(prefix + name, part.weight, rows, columns);
      if (part.bias) visit(prefix + name + " bias", *part.bias, 1, rows);
    };
    visit(prefix + "attention norm", layer.attention_norm, 1, width);
    visit(prefix + "FFN norm", layer.ffn_norm, 1, width);
    if (layer.query_norm) visit(prefix + "query norm", *layer.query_norm, 1, spec.head_size);
    if (layer.key_norm) visit(prefix + "key norm", *layer.key_norm, 1, spec.head_size);
    linear("query", layer.query, queries, width);
    linear("key", layer.key, keys, width);
    linear("value", layer.value, keys, width);
    linear("output", layer.output, width, queries);
    linear("gate", layer.gate, spec.experts() * spec.ffn_width(), width);
    linear("up", layer.up, spec.experts() * spec.ffn_width(), width);
    linear("down", layer.down, spec.experts() * width, spec.ffn_width());
    if (layer.attention_gate) linear("attention gate", *layer.attention_gate, queries, width);
    if (layer.router) linear("router", *layer.router, spec.experts(), width);
    if (layer.sinks) visit(prefix + "sinks", *layer.sinks, 1, spec.heads);
    if (layer.attention_post_norm) visit(prefix + "norm after attention", *layer.attention_post_norm, 1, width);
    if (layer.ffn_post_norm) visit(prefix + "norm after the FFN", *layer.ffn_post_norm, 1, width);
  }
}

}  // namespace

void ModelSpec::validate() const {
  constexpr int kMaxWidth = 1 << 18, kMaxPositions = 1 << 28;
  require(!layers.empty(), "it has no layers");
  require(heads > 0 && heads <= 1024 && kv_heads > 0 && heads % kv_heads == 0,
          std::to_string(heads) + " heads do not divide among " + std::to_string(kv_heads) + " KV heads");
  require(head_size > 0 && head_size <= 256 && head_size % 16 == 0,
          "its head size is " + std::to_string(head_size) + ", not a multiple of 16 up to 256");
  require(std::ssize(rope.frequencies) == head_size / 2, "its rope does not cover a head");
  require(trained_context > 1 && trained_context <= kMaxPositions,
          "its context length is " + std::to_string(trained_context));
  if (routing) {
    require(routing->used > 0 && routing->used <= routing->experts && routing->experts <= kMaxExperts,
            "it uses " + std::to_string(routing->used) + " of " + std::to_string(routing->experts) + " experts");
    require(width() % 32 == 0 && ffn_width() % 32 == 0, "the widths of its experts are not multiples of 32");
  }
  require(width() <= kMaxWidth && ffn_width() <= kMaxWidth && vocabulary() <= 1 << 22, "it is too wide");
  for (const LayerSpec& layer : layers) {
    require(layer.window >= 0 && layer.window <= kMaxPositions, "a window is out of range");
    require(layer.router.has_value() == routing.has_value() && layer.attention_gate.has_value() == gates_attention(),
            "only some of its layers have experts, or a gate on attention");
  }
  for_each_tensor(*this, [](const std::string& name, const MatrixSource& tensor, int rows, int columns) {
    const auto shape = [](int a, int b) { return std::to_string(a) + " by " + std::to_string(b); };
    require(rows > 0 && columns > 0, name + " is empty");
    require(tensor.rows == rows && tensor.columns == columns,
            name + " is " + shape(tensor.rows, tensor.columns) + ", not " + shape(rows, columns));
    require(columns % info(tensor.type).block_values == 0, name + " has rows that are not whole blocks");
  });
}

std::vector<MatrixSource> ModelSpec::tensors() const {
  std::vector<MatrixSource> all;
  for_each_tensor(*this, [&](const std::string& /*name*/, const MatrixSource& tensor, int /*rows*/, int /*columns*/) {
    all.push_back(tensor);
  });
  return all;
}

}  // namespace rekindle
