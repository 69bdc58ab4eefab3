#include "test/random_model.h"

#include <cmath>
#include <cstring>

#include "device/weights/random_weights.h"

namespace rekindle::test {
namespace {

MatrixSource gain(int width, uint64_t seed) {
  return {WeightType::F32, 1, width, [=](int /*first_row*/, int /*count*/, std::byte* out) {
            std::vector<float> values = random_floats(width, seed);
            for (float& value : values) value = 1 + value / 4;
            std::memcpy(out, values.data(), sizeof(float) * width);
          }};
}

// Repeats a few rows, since drawing billions of weights would take longer than timing them.
MatrixSource repeating(const MatrixSource& source) {
  constexpr int kPeriod = 331;
  if (source.rows <= 2 * kPeriod) return source;
  const size_t stride = row_bytes(source.type, source.columns);
  auto rows = std::make_shared<std::vector<std::byte>>(kPeriod * stride);
  source.read(0, kPeriod, rows->data());
  return {source.type, source.rows, source.columns, [=](int first_row, int count, std::byte* out) {
            for (int i = 0; i < count; i++)
              std::memcpy(out + i * stride, &(*rows)[(first_row + i) % kPeriod * stride], stride);
          }};
}

MatrixSource hollow(const MatrixSource& source) {
  return {source.type, source.rows, source.columns, [](int /*first_row*/, int /*count*/, std::byte* /*out*/) {}};
}

}  // namespace

ModelShape shape_named(const std::string& name) {
  if (name == "tiny") return kTinyShape;
  if (name == "smol-135m") return {30, 576, 1536, 9, 3, 64, 49152, 8192, 0, false, false, true};
  if (name == "smol-360m") return {32, 960, 2560, 15, 5, 64, 49152, 8192, 0, false, false, true};
  if (name == "smol-1.7b") return {24, 2048, 8192, 32, 32, 64, 49152, 8192, 0, false, false, true};
  if (name == "llama-8b") return {32, 4096, 14336, 32, 8, 128, 128256, 131072};
  if (name == "muse-glimmer-30b")
    return {52, 6656, 19968, 32, 2, 128, 202048, 131072, 2048, false, true, false, 4, true};
  if (name == "qwen3-coder-30b") {
    return {48, 2048, 768, 32, 4, 128, 151936, 262144, 0, false, true, false, 2, false, false, Routing{128, 8}};
  }
  if (name == "gpt-oss-20b" || name == "gpt-oss-120b") {
    const bool large = name == "gpt-oss-120b";
    const Routing routing{large ? 128 : 32, 4, false, {7, 1.702F}};
    return {large ? 36 : 24, 2880, 2880, 64, 8, 64, 201088, 131072, 128, true, false, false, 2, false, true, routing};
  }
  throw std::invalid_argument("unknown shape " + name);
}

ModelSpec random_model(const ModelShape& shape, const std::string& weights) {
  const bool mixed = weights == "Q4_K_M", small_experts = weights == "MXFP4_MOE";
  const WeightType usual = mixed ? WeightType::Q4_K : weight_type_named(small_experts ? "Q8_0" : weights),
                   finer = mixed ? WeightType::Q6_K : usual;
  uint64_t seed = 0;
  const auto matrix = [&](WeightType type, int rows, int columns) {
    const MatrixSource source = random_matrix(type, rows, columns, ++seed, 1 / std::sqrt(static_cast<float>(columns)));
    return shape.hollow ? hollow(source) : source;
  };
  const auto linear = [&](WeightType type, int rows, int columns, bool bias = false) {
    const MatrixSource weight = matrix(type, rows, columns);
    return LinearSpec{shape.hollow ? weight : repeating(weight),
                      bias ? std::optional(matrix(WeightType::F32, 1, rows)) : std::nullopt};
  };
  const auto ffn_type = [&](WeightType type) { return small_experts ? WeightType::MXFP4 : type; };
  const auto head_norm = [&] { return shape.head_norms ? std::optional(gain(shape.head_size, ++seed)) : std::nullopt; };

  ModelSpec spec{shape.heads, shape.kv_heads, shape.head_size, 1e-5F, shape.context};
  for (int j = 0; j < shape.head_size / 2; j++)
    spec.rope.frequencies.push_back(std::pow(5e5, -2.0 * j / shape.head_size));
  spec.rope.adjacent_pairs = !shape.biases && !shape.head_norms;
  spec.embedding = matrix(shape.tied ? finer : usual, shape.vocabulary, shape.width);
  spec.final_norm = gain(shape.width, ++seed);
  if (!shape.tied) spec.head = matrix(finer, shape.vocabulary, shape.width);
  spec.routing = shape.routing;
  if (shape.gated)
    spec.norms_embedding = true, spec.post_norm_epsilon = 1e-8F, spec.logit_scale = 0.8F, spec.logit_cap = 20;
  const int experts = spec.experts();
  const bool expert_biases = shape.routing && shape.biases;
  const int queries = shape.heads * shape.head_size, keys = shape.kv_heads * shape.head_size;
  for (int layer = 0, eighth = shape.layers / 8; layer < shape.layers; layer++) {
    const WeightType varied =
        layer < eighth || layer >= 7 * shape.layers / 8 || (layer - eighth) % 3 == 2 ? finer : usual;
    spec.layers.push_back(
        {(layer + 1) % shape.period != 0 ? shape.window : 0, gain(shape.width, ++seed),
         linear(usual, queries, shape.width, shape.biases), linear(usual, keys, shape.width, shape.biases),
         linear(varied, keys, shape.width, shape.biases), head_norm(), head_norm(), linear(usual, shape.width, queries),
         gain(shape.width, ++seed), linear(ffn_type(usual), experts * shape.ffn, shape.width, expert_biases),
         linear(ffn_type(usual), experts * shape.ffn, shape.width, expert_biases),
         linear(ffn_type(varied), experts * shape.width, shape.ffn, expert_biases)});
    LayerSpec& added = spec.layers.back();
    if (shape.routing) added.router = linear(WeightType::F32, experts, shape.width, shape.biases);
    if (shape.sinks) added.sinks = gain(shape.heads, ++seed);
    if (!shape.gated) continue;
    added.rotates = added.window > 0;
    added.attention_gate = linear(usual, queries, shape.width);
    added.attention_post_norm = gain(shape.width, ++seed);
    added.ffn_post_norm = gain(shape.width, ++seed);
  }
  return spec;
}

DraftSpec random_dflash(const ModelSpec& target, ModelShape shape, const std::string& weights, std::vector<int> taps,
                        int block_length) {
  shape.tied = true;
  ModelSpec network = random_model(shape, weights);
  network.embedding = target.embedding;
  const int features = shape.width * static_cast<int>(taps.size());
  const MatrixSource context = repeating(random_matrix(network.layers[0].query.weight.type, shape.width, features, 0,
                                                       1 / std::sqrt(static_cast<float>(features))));
  return {std::move(network),
          DflashSpec{context, gain(shape.width, 0), std::move(taps), 0, block_length, block_length - 1}};
}

std::vector<Token> random_tokens(int count, int vocabulary, uint64_t seed) {
  std::vector<Token> tokens(count);
  for (int i = 0; i < count; i++) tokens[i] = static_cast<Token>(noise_key(seed, i) % vocabulary);
  return tokens;
}

std::vector<Token> Outcome::ids() const {
  std::vector<Token> ids;
  for (const OutputToken& token : tokens) {
    if (!token.prompt) ids.push_back(token.sample.chosen.token);
  }
  return ids;
}

std::vector<MaskEvent> collect(Engine& engine, std::map<RequestId, Outcome>& outcomes) {
  std::vector<MaskEvent> masks;
  for (Event& event : engine.take_events()) {
    if (auto* some = std::get_if<TokensEvent>(&event)) {
      for (OutputToken& token : some->tokens) outcomes[some->id].tokens.push_back(std::move(token));
    }
    if (const auto* end = std::get_if<FinishEvent>(&event)) outcomes[end->id].end = *end;
    if (const auto* mask = std::get_if<MaskEvent>(&event)) masks.push_back(*mask);
  }
  return masks;
}

std::vector<Outcome> run_all(Engine& engine, std::vector<Request> requests) {
  RequestId id = 0;
  for (Request& request : requests) {
    request.id = id++;
    engine.validate(request);
    engine.submit(std::move(request));
  }
  while (engine.step()) {
  }
  std::map<RequestId, Outcome> by_id;
  collect(engine, by_id);
  std::vector<Outcome> outcomes;
  for (RequestId i = 0; i < id; i++) {
    if (by_id[i].end.finish == Finish::kFailed)
      throw std::runtime_error("a request failed or never ended: " + by_id[i].end.error);
    outcomes.push_back(std::move(by_id[i]));
  }
  return outcomes;
}

}  // namespace rekindle::test
