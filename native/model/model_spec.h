// A decoder as data. models/spec.ts explains the fields.
#pragma once
#include <optional>
#include <vector>

#include "device/device.h"

namespace rekindle {

struct LinearSpec {
  MatrixSource weight;
  std::optional<MatrixSource> bias;
};

struct LayerSpec {
  int window = 0;
  MatrixSource attention_norm;
  LinearSpec query, key, value;
  std::optional<MatrixSource> query_norm, key_norm;
  LinearSpec output;
  MatrixSource ffn_norm;
  LinearSpec gate, up, down;  // with a router, those of all experts, one after another
  bool rotates = true;
  std::optional<LinearSpec> attention_gate{}, router{};
  std::optional<MatrixSource> sinks{}, attention_post_norm{}, ffn_post_norm{};
};

struct ModelSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float norm_epsilon = 0;
  int trained_context = 0;
  RopeSpec rope;
  MatrixSource embedding;
  std::vector<LayerSpec> layers;
  MatrixSource final_norm;
  std::optional<MatrixSource> head;
  bool norms_embedding = false;
  float post_norm_epsilon = 0;
  float logit_scale = 1;
  float logit_cap = 0;
  std::optional<Routing> routing{};

  [[nodiscard]] int width() const { return embedding.columns; }
  [[nodiscard]] int vocabulary() const { return embedding.rows; }
  [[nodiscard]] int experts() const { return routing ? routing->experts : 1; }
  // Of one expert, if there are any.
  [[nodiscard]] int ffn_width() const { return layers.front().gate.weight.rows / experts(); }
  [[nodiscard]] bool gates_attention() const { return layers.front().attention_gate.has_value(); }

  [[nodiscard]] BatchLimits with_heads(BatchLimits limits) const {
    limits.heads = heads, limits.head_size = head_size;
    return limits;
  }

  // Throws unless all shapes fit together, so that no kernel can reach past a buffer.
  void validate() const;
  [[nodiscard]] std::vector<MatrixSource> tensors() const;  // the embedding comes first
};

}  // namespace rekindle
