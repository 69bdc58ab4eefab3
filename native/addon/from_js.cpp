#include <cmath>
#include <cstring>
#include <limits>

#include "addon/convert.h"
#include "model/spec/tensor_files.h"

namespace rekindle::addon {
namespace {

// A value with its name, so that a wrong one gets an error that says which.
class Field {
 public:
  Field(Napi::Value value, std::string name) : value_(value), name_(std::move(name)) {}

  [[nodiscard]] bool present() const { return !value_.IsUndefined(); }
  [[nodiscard]] bool is_number() const { return value_.IsNumber(); }
  Field operator[](const char* key) const {
    return {checked(value_.IsObject(), "an object").As<Napi::Object>().Get(key), key};
  }

  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::is_same_v<T, bool>) {
      return checked(value_.IsBoolean(), "a boolean").template As<Napi::Boolean>();
    } else if constexpr (std::is_same_v<T, std::string>) {
      return checked(value_.IsString(), "a string").template As<Napi::String>();
    } else if constexpr (std::is_same_v<T, uint64_t>) {
      bool lossless = false;
      return checked(value_.IsBigInt(), "a bigint").template As<Napi::BigInt>().Uint64Value(&lossless);
    } else {
      const double number = checked(value_.IsNumber(), "a number").template As<Napi::Number>();
      const bool fits = std::abs(number) <=
                        std::min<double>(std::numeric_limits<T>::max(), std::is_integral_v<T> ? 0x1p53 : INFINITY);
      checked(fits && (!std::is_integral_v<T> || number == std::floor(number)), "a number in range");
      return static_cast<T>(number);
    }
  }

  // Leaves the default in place if the field is absent.
  template <class T>
  void read(T& out) const {
    if (present()) out = as<T>();
  }

  // Counts and limits, for which any huge value means the same.
  void read_limit(int& out) const {
    if (present()) out = static_cast<int>(std::clamp<double>(as<double>(), -1, 1 << 28));
  }

  [[nodiscard]] std::vector<Field> items() const {
    std::vector<Field> items;
    if (!present()) return items;
    const auto array = checked(value_.IsArray(), "an array").As<Napi::Array>();
    for (uint32_t i = 0; i < array.Length(); i++) items.emplace_back(array.Get(i), name_);
    return items;
  }

  template <class T>
  [[nodiscard]] std::vector<T> list() const {
    std::vector<T> values;
    for (const Field& item : items()) values.push_back(item.as<T>());
    return values;
  }

  template <class T>
  [[nodiscard]] std::vector<T> words() const {
    const bool fits = value_.IsTypedArray() && value_.As<Napi::TypedArray>().ElementSize() == sizeof(T);
    const auto array = checked(fits, sizeof(T) == 1 ? "an array of bytes" : "an array of 32-bit integers")
                           .template As<Napi::TypedArrayOf<T>>();
    return {array.Data(), array.Data() + array.ElementLength()};
  }

 private:
  const Napi::Value& checked(bool holds, const char* wanted) const {
    if (!holds) throw std::invalid_argument(name_ + " must be " + wanted);
    return value_;
  }

  Napi::Value value_;
  std::string name_;
};

FilePlace file_place(const Field& field) { return {field["file"].as<std::string>(), field["offset"].as<int64_t>()}; }

class SpecReader {
 public:
  MatrixSource tensor(const Field& field) {
    TensorPlace place{field["name"].as<std::string>(),
                      {file_place(field)},
                      weight_type_named(field["type"].as<std::string>()),
                      field["rows"].as<int>(),
                      field["columns"].as<int>()};
    for (const Field& run : field["laterRuns"].items()) place.runs.push_back(file_place(run));
    field["step"].read(place.step);
    field["transposedWidth"].read(place.transposed_width);
    field["plus"].read(place.plus);
    if (field["scales"].present()) place.scales = file_place(field["scales"]);
    if (field["quantizeTo"].present()) place.quantize_to = weight_type_named(field["quantizeTo"].as<std::string>());
    return files_.source(place);
  }

  std::optional<MatrixSource> optional(const Field& field) {
    return field.present() ? std::optional(tensor(field)) : std::nullopt;
  }
  LinearSpec linear(const Field& field) { return {tensor(field["weight"]), optional(field["bias"])}; }

  std::optional<LinearSpec> optional_linear(const Field& field) {
    return field.present() ? std::optional(linear(field)) : std::nullopt;
  }

  std::optional<MatrixSource> head_gain(const Field& field, int head_size) {
    if (!field.is_number()) return optional(field);
    const auto fill = [gain = field.as<float>(), head_size](int /*first_row*/, int /*count*/, std::byte* out) {
      for (int i = 0; i < head_size; i++) std::memcpy(out + i * sizeof gain, &gain, sizeof gain);
    };
    return MatrixSource{WeightType::F32, 1, head_size, fill};
  }

  LayerSpec layer(const Field& field, int head_size) {
    return {field["window"].present() ? field["window"].as<int>() : 0,
            tensor(field["attentionNorm"]),
            linear(field["query"]),
            linear(field["key"]),
            linear(field["value"]),
            head_gain(field["queryNorm"], head_size),
            head_gain(field["keyNorm"], head_size),
            linear(field["output"]),
            tensor(field["ffnNorm"]),
            linear(field["gate"]),
            linear(field["up"]),
            linear(field["down"]),
            !field["rotates"].present() || field["rotates"].as<bool>(),
            optional_linear(field["attentionGate"]),
            optional_linear(field["router"]),
            optional(field["sinks"]),
            optional(field["attentionPostNorm"]),
            optional(field["ffnPostNorm"])};
  }

 private:
  TensorFiles files_;
};

SamplingSettings to_sampling(const Field& field) {
  SamplingSettings settings;
  if (!field.present()) return settings;
  field["temperature"].read(settings.temperature);
  field["topP"].read(settings.top_p);
  field["topK"].read_limit(settings.top_k);
  field["minP"].read(settings.min_p);
  field["seed"].read(settings.seed);
  field["frequencyPenalty"].read(settings.frequency_penalty);
  field["presencePenalty"].read(settings.presence_penalty);
  field["repetitionPenalty"].read(settings.repetition_penalty);
  for (const Field& item : field["logitBias"].items())
    settings.logit_bias.emplace_back(item["token"].as<Token>(), item["bias"].as<float>());
  return settings;
}

Routing to_routing(const Field& field) {
  Routing routing{field["experts"].as<int>(), field["used"].as<int>()};
  field["softmaxOverAll"].read(routing.softmax_over_all);
  const Field clamp = field["clamp"];
  if (clamp.present()) routing.clamp = {clamp["limit"].as<float>(), clamp["sharpness"].as<float>()};
  return routing;
}

ModelSpec to_network(const Field& field) {
  const Field rope = field["rope"];
  SpecReader reader;
  ModelSpec spec{
      field["heads"].as<int>(),
      field["kvHeads"].as<int>(),
      field["headSize"].as<int>(),
      field["normEpsilon"].as<float>(),
      field["trainedContext"].as<int>(),
      {rope["frequencies"].list<double>(), rope["scale"].as<float>(), rope["pairing"].as<std::string>() == "adjacent"},
      reader.tensor(field["embedding"]),
      {},
      reader.tensor(field["finalNorm"]),
      reader.optional(field["head"])};
  for (const Field& layer : field["layers"].items()) spec.layers.push_back(reader.layer(layer, spec.head_size));
  field["normsEmbedding"].read(spec.norms_embedding);
  field["postNormEpsilon"].read(spec.post_norm_epsilon);
  field["logitScale"].read(spec.logit_scale);
  field["logitCap"].read(spec.logit_cap);
  if (field["routing"].present()) spec.routing = to_routing(field["routing"]);
  return spec;
}

DraftSpec to_draft(const Field& field) {
  DraftSpec draft{to_network(field["network"]), {}};
  const Field dflash = field["dflash"];
  if (!dflash.present()) return draft;
  SpecReader reader;
  draft.dflash =
      DflashSpec{reader.tensor(dflash["context"]), reader.tensor(dflash["contextNorm"]), dflash["taps"].list<int>(),
                 dflash["maskToken"].as<Token>(),  dflash["blockLength"].as<int>(),      dflash["guesses"].as<int>(),
                 dflash["argmax"].as<bool>()};
  return draft;
}

TowerSpec to_tower(const Field& field) {
  SpecReader reader;
  const auto affine = [&](const Field& part) {
    return AffineSpec{reader.tensor(part["weight"]), reader.optional(part["bias"])};
  };
  const auto is = [](const Field& choice, const char* value) { return choice.as<std::string>() == value; };
  TowerSpec spec{.heads = field["heads"].as<int>(),
                 .patch_size = field["patchSize"].as<int>(),
                 .merge = field["merge"].as<int>(),
                 .most_rows = field["mostRows"].as<int>(),
                 .norm_epsilon = field["normEpsilon"].as<float>(),
                 .activation = is(field["activation"], "gelu") ? Activation::kGelu : Activation::kGeluTanh,
                 .patch = affine(field["patch"]),
                 .positions = reader.tensor(field["positions"]),
                 .positions_by_columns = is(field["positionOrder"], "columns"),
                 .final_norm = affine(field["finalNorm"]),
                 .merges_by_channel = is(field["mergeOrder"], "channels")};
  if (field["inputNorm"].present()) spec.input_norm = affine(field["inputNorm"]);
  if (const Field rope = field["rope"]; rope.present()) {
    spec.rope_base = rope["base"].as<double>();
    spec.adjacent_pairs = is(rope["pairing"], "adjacent");
  }
  for (const Field& layer : field["layers"].items()) {
    spec.layers.push_back({layer["windowed"].as<bool>(), affine(layer["attentionNorm"]), affine(layer["query"]),
                           affine(layer["key"]), affine(layer["value"]), affine(layer["output"]),
                           affine(layer["ffnNorm"]), affine(layer["up"]), affine(layer["down"])});
  }
  for (const Field& matrix : field["projector"].items()) spec.projector.push_back(reader.tensor(matrix));
  field["outputEpsilon"].read(spec.output_epsilon);
  return spec;
}

Image to_image(const Field& field) {
  Image image{
      field["position"].as<int>(), field["rows"].as<int>(), field["width"].as<int>(), field["height"].as<int>(), {}};
  const std::vector<uint32_t> key = field["key"].words<uint32_t>();
  if (key.size() != image.key.size()) throw std::invalid_argument("key must have 8 words");
  std::ranges::copy(key, image.key.begin());
  return image;
}

}  // namespace

ModelSpec to_model_spec(const Napi::Value& value) { return to_network(Field(value, "spec")); }

RuntimeOptions to_runtime_options(const Napi::Value& value) {
  const Field field(value, "options");
  RuntimeOptions options;
  field["device"].read(options.device.choice);
  field["threads"].read(options.device.threads);
  field["cudaGraph"].read(options.device.cuda_graphs);
  if (field["kvBytes"].present()) options.load.kv_bytes = std::max<int64_t>(1, field["kvBytes"].as<int64_t>());
  if (field["kvType"].present()) options.load.kv_type = kv_type_named(field["kvType"].as<std::string>());
  field["maxContext"].read_limit(options.load.max_context);
  field["chunkTokens"].read_limit(options.load.chunk_tokens);
  field["tokenCount"].read(options.engine.token_count);
  field["maxSessions"].read_limit(options.engine.max_sessions);
  field["warmResume"].read(options.engine.warm_resume);
  field["speculate"].read(options.engine.drafts.enabled);
  field["draftLength"].read_limit(options.engine.drafts.fixed_length);
  if (field["draft"].present()) options.load.draft = to_draft(field["draft"]);
  if (field["tower"].present()) options.load.tower = to_tower(field["tower"]);
  if (const Field disk = field["disk"]; disk.present()) {
    options.disk = DiskOptions{disk["folder"].as<std::string>(), disk["identity"].as<std::string>()};
    options.disk->recipe = disk["recipe"].as<std::string>();
    if (disk["bytes"].present()) options.disk->bytes = std::max<int64_t>(0, disk["bytes"].as<int64_t>());
  }
  return options;
}

Request to_request(const Napi::Value& value) {
  const Field field(value, "request");
  Request request;
  request.id = field["id"].as<RequestId>();
  request.prompt = field["prompt"].words<Token>();
  field["maxTokens"].read_limit(request.max_tokens);
  request.stop_tokens = field["stopTokens"].list<Token>();
  request.sampling = to_sampling(field["sampling"]);
  field["topLogprobs"].read(request.top_logprobs);
  field["scorePrompt"].read(request.score_prompt);
  field["returnLogits"].read(request.return_logits);
  field["constrained"].read(request.constrained);
  field["session"].read(request.session);
  request.resume_points = field["resumePoints"].list<int>();
  field["speculate"].read(request.speculate);
  for (const Field& image : field["pictures"].items()) request.images.push_back(to_image(image));
  return request;
}

std::vector<uint8_t> to_pixels(const Napi::Value& value) { return Field(value, "pixels").words<uint8_t>(); }

std::vector<Mask> to_masks(const Napi::Value& value) {
  std::vector<Mask> masks;
  for (const Field& mask : Field(value, "masks").items()) masks.push_back(mask.words<uint32_t>());
  return masks;
}

}  // namespace rekindle::addon
