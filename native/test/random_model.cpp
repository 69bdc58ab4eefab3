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

constexpr double kEpsilon = 1e-5;

// Every tensor takes the next seed, so the order in which they are drawn decides the pinned digests.
class Drawer {
 public:
  Drawer(const ModelShape& shape, const std::string& weights)
      : shape_(shape),
        usual_(weights == "Q4_K_M" ? WeightType::Q4_K : weight_type_named(weights == "MXFP4_MOE" ? "Q8_0" : weights)),
        finer_(weights == "Q4_K_M" ? WeightType::Q6_K : usual_),
        small_experts_(weights == "MXFP4_MOE") {}

  Value model() {
    Value spec{{"trainedContext", shape_.context},
               {"embedding", matrix(shape_.tied ? finer_ : usual_, shape_.vocabulary, shape_.width)},
               {"finalNorm", norm(shape_.width)}};
    if (!shape_.tied) spec["head"] = matrix(finer_, shape_.vocabulary, shape_.width);
    if (shape_.gated) {
      spec["embeddingNorm"] = {{"weight", 1}, {"epsilon", kEpsilon}};
      spec["logitScale"] = 0.8, spec["logitCap"] = 20;
    }
    if (shape_.global) spec["embeddingScale"] = std::sqrt(shape_.width), spec["logitCap"] = 30;
    if (shape_.global && shape_.global->input_width > 0) spec["layerInputs"] = layer_inputs(shape_.global->input_width);
    Value::List layers(shape_.layers);
    for (int index = 0; index < shape_.layers; index++)
      layers[index] = shape_.global ? layer_among_global(index, *shape_.global) : layer(index);
    spec["layers"] = std::move(layers);
    return spec;
  }

 private:
  MatrixSource matrix(WeightType type, int rows, int columns) {
    // llama.cpp's quantiser takes these for rows that are not whole blocks of a K-quant.
    if (columns % info(type).block_values != 0) type = type == WeightType::Q6_K ? WeightType::Q8_0 : WeightType::Q5_0;
    const MatrixSource source = random_matrix(type, rows, columns, ++seed_, 1 / std::sqrt(static_cast<float>(columns)));
    return shape_.hollow ? hollow(source) : source;
  }

  Value linear(WeightType type, int rows, int columns, bool bias = false) {
    const MatrixSource weight = matrix(type, rows, columns);
    return {{"weight", shape_.hollow ? weight : repeating(weight)},
            {"bias", bias ? Value(matrix(WeightType::F32, 1, rows)) : Value()}};
  }

  Value norm(int width, double epsilon = kEpsilon) { return {{"weight", gain(width, ++seed_)}, {"epsilon", epsilon}}; }

  [[nodiscard]] Value rope() const {
    const int rotated = shape_.delta ? shape_.head_size / 4 : shape_.head_size;
    Value::List frequencies(rotated / 2);
    for (int j = 0; j < rotated / 2; j++) frequencies[j] = std::pow(5e5, -2.0 * j / rotated);
    return {{"frequencies", frequencies},
            {"scale", 1},
            {"pairing", shape_.biases || shape_.head_norms ? "halves" : "adjacent"}};
  }

  Value attention(WeightType value_type, bool slides) {
    const int width = shape_.width, queries = shape_.heads * shape_.head_size,
              keys = shape_.kv_heads * shape_.head_size;
    return {{"kind", "attention"},
            {"heads", shape_.heads},
            {"kvHeads", shape_.kv_heads},
            {"headSize", shape_.head_size},
            {"window", slides ? Value(shape_.window) : Value()},
            {"rope", slides || !shape_.gated ? rope() : Value()},
            {"query", linear(usual_, queries, width, shape_.biases)},
            {"key", linear(usual_, keys, width, shape_.biases)},
            {"value", linear(value_type, keys, width, shape_.biases)},
            {"queryNorm", shape_.head_norms ? norm(shape_.head_size) : Value()},
            {"keyNorm", shape_.head_norms ? norm(shape_.head_size) : Value()},
            {"output", linear(usual_, width, queries)}};
  }

  Value delta_net(const DeltaShape& delta, WeightType qkv_type) {
    Value::List taps(kConvTaps);
    for (Value& tap : taps) tap = random_matrix(WeightType::F32, 1, delta.channels(), ++seed_, 0.5F);
    return {{"kind", "deltaNet"},
            {"keyHeads", delta.key_heads},
            {"valueHeads", delta.value_heads},
            {"keySize", delta.key_size},
            {"valueSize", delta.value_size},
            {"qkv", linear(qkv_type, delta.channels(), shape_.width)},
            {"gate", linear(usual_, delta.values(), shape_.width)},
            {"beta", linear(usual_, delta.value_heads, shape_.width)},
            {"alpha", linear(usual_, delta.value_heads, shape_.width)},
            {"taps", taps},
            {"decay", -0.05},
            {"decayBias", gain(delta.value_heads, ++seed_)},
            {"norm", norm(delta.value_size)},
            {"output", linear(usual_, shape_.width, delta.values())}};
  }

  Value feed_forward(WeightType down_type, const std::optional<Routing>& routing, int ffn) {
    const int experts = routing ? routing->experts : 1, width = shape_.width;
    const auto part = [&](WeightType type, int rows, int columns) {
      return linear(small_experts_ ? WeightType::MXFP4 : type, experts * rows, columns, routing && shape_.biases);
    };
    Value block{{"kind", routing ? "experts" : "dense"},
                {"width", ffn},
                {"gate", part(usual_, ffn, width)},
                {"up", part(usual_, ffn, width)},
                {"down", part(down_type, width, ffn)}};
    if (!routing) return block;
    block["router"] = linear(WeightType::F32, experts, width, shape_.biases);
    block["experts"] = experts, block["used"] = routing->used, block["softmaxOverAll"] = routing->softmax_over_all;
    block["clamp"] = {{"limit", double{routing->clamp.limit}}, {"sharpness", double{routing->clamp.sharpness}}};
    return block;
  }

  [[nodiscard]] WeightType varied_type(int index) const {
    const int eighth = shape_.layers / 8;
    return index < eighth || index >= 7 * shape_.layers / 8 || (index - eighth) % 3 == 2 ? finer_ : usual_;
  }

  Value layer_inputs(int width) {
    const MatrixSource table = matrix(finer_, shape_.vocabulary, shape_.layers * width);
    return {{"width", width},
            {"embedding", shape_.hollow ? table : repeating(table)},
            {"embeddingScale", std::sqrt(width)},
            {"scale", 0.7},
            {"projection", linear(WeightType::BF16, shape_.layers * width, shape_.width)},
            {"norm", norm(width)}};
  }

  Value attention_among_global(int index, const GlobalLayers& global) {
    const auto is_global = [&](int layer) { return (layer + 1) % shape_.period == 0; };
    const int size = (is_global(index) ? 2 : 1) * shape_.head_size, queries = shape_.heads * size;
    const int kv_heads = is_global(index) ? global.kv_heads : shape_.kv_heads;
    Value::List frequencies(size / 2);
    for (int j = 0; j < size / 2; j++)
      frequencies[j] = is_global(index) && j >= size / 8 ? 0 : std::pow(1e4, -2.0 * j / size);
    Value spec{{"kind", "attention"},
               {"heads", shape_.heads},
               {"kvHeads", kv_heads},
               {"headSize", size},
               {"window", is_global(index) ? Value() : Value(shape_.window)},
               {"rope", {{"frequencies", frequencies}, {"scale", 1}, {"pairing", "halves"}}},
               {"query", linear(usual_, queries, shape_.width)},
               {"queryNorm", norm(size)},
               {"output", linear(usual_, shape_.width, queries)}};
    if (int owner = shape_.layers - global.shared_layers - 1; index > owner) {
      while (is_global(owner) != is_global(index)) owner--;
      spec["sharedKv"] = owner;
      return spec;
    }
    spec["key"] = linear(usual_, kv_heads * size, shape_.width), spec["keyNorm"] = norm(size);
    spec["valueNorm"] = {{"weight", 1}, {"epsilon", kEpsilon}};
    if (!is_global(index) || !global.keys_as_values)
      spec["value"] = linear(varied_type(index), kv_heads * size, shape_.width);
    return spec;
  }

  Value layer_among_global(int index, const GlobalLayers& global) {
    const int width = shape_.width;
    const bool is_doubled = global.doubles_shared_ffn && index >= shape_.layers - global.shared_layers;
    const int dense_width = shape_.routing ? global.dense_width : (is_doubled ? 2 : 1) * shape_.ffn;
    Value::List blocks{feed_forward(varied_type(index), std::nullopt, dense_width)};
    if (shape_.routing) {
      Value& experts = blocks.emplace_back(feed_forward(varied_type(index), shape_.routing, shape_.ffn));
      experts["routerNorm"] = norm(width), experts["inputNorm"] = norm(width);
      experts["scales"] = gain(shape_.routing->experts, ++seed_);
      for (Value& block : blocks) block["postNorm"] = norm(width);
    }
    for (Value& block : blocks) block["activation"] = "gelu";
    Value spec{{"mixerNorm", norm(width)},
               {"mixer", attention_among_global(index, global)},
               {"mixerPostNorm", norm(width)},
               {"ffnNorm", norm(width)},
               {"feedForward", blocks},
               {"ffnPostNorm", norm(width)},
               {"outputScale", 0.8}};
    if (global.input_width == 0) return spec;
    spec["input"] = {{"gate", linear(usual_, global.input_width, width)},
                     {"output", linear(usual_, width, global.input_width)},
                     {"postNorm", norm(width)}};
    return spec;
  }

  Value layer(int index) {
    const WeightType varied = varied_type(index);
    const bool ends_period = (index + 1) % shape_.period == 0;
    Value spec{{"mixerNorm", norm(shape_.width)},
               {"mixer", shape_.delta && !ends_period ? delta_net(*shape_.delta, varied)
                                                      : attention(varied, shape_.window > 0 && !ends_period)},
               {"ffnNorm", norm(shape_.width)},
               {"feedForward", Value::List{feed_forward(varied, shape_.routing, shape_.ffn)}}};
    if (shape_.delta && ends_period)
      spec["mixer"]["gate"] = linear(usual_, shape_.heads * shape_.head_size, shape_.width);
    if (shape_.delta && shape_.routing) {
      Value shared = feed_forward(varied, std::nullopt, shape_.ffn);
      shared["outputGate"] = linear(WeightType::F32, 1, shape_.width);
      spec["feedForward"].get<Value::List>().push_back(std::move(shared));
    }
    if (shape_.sinks) spec["mixer"]["sinks"] = gain(shape_.heads, ++seed_);
    if (!shape_.gated) return spec;
    spec["mixer"]["gate"] = linear(usual_, shape_.heads * shape_.head_size, shape_.width);
    spec["mixerPostNorm"] = norm(shape_.width, 1e-8);
    spec["ffnPostNorm"] = norm(shape_.width, 1e-8);
    return spec;
  }

  const ModelShape& shape_;
  const WeightType usual_, finer_;
  const bool small_experts_;
  uint64_t seed_ = 0;
};

ModelShape hybrid(ModelShape shape, int value_heads) {
  shape.head_norms = true, shape.period = 4, shape.delta = {16, value_heads, 128, 128};
  return shape;
}

ModelShape with_global(ModelShape shape, int period, GlobalLayers global, std::optional<Routing> routing = {}) {
  shape.tied = true, shape.period = period, shape.global = global, shape.routing = routing;
  return shape;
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
  if (name == "qwen3.5-4b") return hybrid({32, 2560, 9216, 16, 4, 256, 248320, 262144, 0, false, true, true}, 32);
  if (name == "qwen3.5-27b") return hybrid({64, 5120, 17408, 24, 4, 256, 248320, 262144}, 48);
  if (name == "qwen3.5-35b") {
    return hybrid({40, 2048, 512, 16, 2, 256, 248320, 262144, 0, false, true, false, 4, false, false, Routing{256, 8}},
                  32);
  }
  if (name == "gemma4-e2b")
    return with_global({35, 1536, 6144, 8, 1, 256, 262144, 131072, 512}, 5, {1, false, 20, 256, 0, true});
  if (name == "gemma4-e4b")
    return with_global({42, 2560, 10240, 8, 2, 256, 262144, 131072, 512}, 6, {2, false, 18, 256});
  if (name == "gemma4-12b") return with_global({48, 3840, 15360, 16, 8, 256, 262144, 262144, 1024}, 6, {1, true});
  if (name == "gemma4-26b")
    return with_global({30, 2816, 704, 16, 8, 256, 262144, 262144, 1024}, 6, {2, true, 0, 0, 2112}, Routing{128, 8});
  if (name == "gemma4-31b") return with_global({60, 5376, 21504, 32, 16, 256, 262144, 262144, 1024}, 6, {4, true});
  throw std::invalid_argument("unknown shape " + name);
}

Value random_model(const ModelShape& shape, const std::string& weights) { return Drawer(shape, weights).model(); }

Value random_dflash(Value target, ModelShape shape, const std::string& weights, const std::vector<int>& taps,
                    int block_length) {
  shape.tied = true;
  Value network = random_model(shape, weights);
  network["embedding"] = target["embedding"];
  for (Value& layer : network["layers"].get<Value::List>()) layer["mixer"]["causal"] = false;
  const int features = shape.width * static_cast<int>(taps.size());
  const WeightType type = tensor_of(layer_of(network, 0)["mixer"]["query"]).type;
  const MatrixSource context =
      repeating(random_matrix(type, shape.width, features, 0, 1 / std::sqrt(static_cast<float>(features))));
  return {{"network", network},
          {"dflash",
           {{"featureNorm", {{"weight", 1}, {"epsilon", kEpsilon}}},
            {"context", {{"weight", context}}},
            {"contextNorm", {{"weight", gain(shape.width, 0)}, {"epsilon", kEpsilon}}},
            {"taps", Value::List(taps.begin(), taps.end())},
            {"maskToken", 0},
            {"blockLength", block_length},
            {"draftTokens", block_length - 1}}}};
}

Value random_mtp(Value target, ModelShape shape, const std::string& weights) {
  shape.layers = 1, shape.period = 1, shape.tied = true;
  Value network = random_model(shape, weights);
  network["embedding"] = target["embedding"];
  const WeightType type = tensor_of(layer_of(network, 0)["mixer"]["query"]).type;
  const int inputs = 2 * shape.width;
  const auto norm = [&](int seed) { return Value{{"weight", gain(shape.width, seed)}, {"epsilon", kEpsilon}}; };
  const MatrixSource projection =
      random_matrix(type, shape.width, inputs, 0, 1 / std::sqrt(static_cast<float>(inputs)));
  return {{"network", network},
          {"mtp",
           {{"borrowsVocabulary", true},
            {"embeddingNorm", norm(1)},
            {"hiddenNorm", norm(2)},
            {"projection", {{"weight", shape.hollow ? hollow(projection) : repeating(projection)}}}}}};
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
