#include "addon/convert.h"

namespace rekindle::addon {
namespace {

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
  field["repetitionWindow"].read_limit(settings.repetition_window);
  for (const Field& item : field["logitBias"].items())
    settings.logit_bias.emplace_back(item["token"].as<Token>(), item["bias"].as<float>());
  return settings;
}

Image to_image(const Field& field) {
  Image image{
      field["position"].as<int>(), field["rows"].as<int>(), field["width"].as<int>(), field["height"].as<int>(), {}};
  const auto key = field["key"].as<Value::Words>();
  if (key.size() != image.key.size()) throw std::invalid_argument("key must have 8 words");
  std::ranges::copy(key, image.key.begin());
  return image;
}

}  // namespace

RuntimeOptions to_runtime_options(const Napi::Value& value, Tensors tensors) {
  const Value all = to_value(value, tensors);
  const Field field(all, "options");
  RuntimeOptions options;
  field["device"].read(options.device.choice);
  field["threads"].read(options.device.threads);
  field["cudaGraph"].read(options.device.cuda_graphs);
  for (const Field& size : field["gpuBytes"].items())
    options.device.gpu_bytes.push_back(std::max<int64_t>(0, size.as<int64_t>()));
  field["spill"].read(options.load.spills);
  if (field["kvBytes"].present()) options.load.kv_bytes = std::max<int64_t>(1, field["kvBytes"].as<int64_t>());
  if (field["snapshotBytes"].present())
    options.load.snapshot_bytes = std::max<int64_t>(1, field["snapshotBytes"].as<int64_t>());
  if (field["kvType"].present()) options.load.kv_type = kv_type_named(field["kvType"].as<std::string>());
  field["maxContext"].read_limit(options.load.max_context);
  field["chunkTokens"].read_limit(options.load.chunk_tokens);
  field["tokenCount"].read(options.engine.token_count);
  field["maxSessions"].read_limit(options.engine.max_sessions);
  field["warmResume"].read(options.engine.warm_resume);
  field["speculate"].read(options.engine.drafts.enabled);
  field["draftLength"].read_limit(options.engine.drafts.fixed_length);
  field["saveAtExitMs"].read_limit(options.save_at_exit_ms);
  if (const Value* draft = all.find("draft")) options.load.draft = *draft;
  if (field["tower"].present()) options.load.tower = read_tower(field["tower"]);
  if (const Field disk = field["disk"]; disk.present()) {
    options.disk = DiskOptions{disk["folder"].as<std::string>(), disk["identity"].as<std::string>()};
    options.disk->recipe = disk["recipe"].as<std::string>();
    if (disk["bytes"].present()) options.disk->bytes = std::max<int64_t>(0, disk["bytes"].as<int64_t>());
  }
  return options;
}

Request to_request(const Napi::Value& value) {
  const Value all = to_value(value);
  const Field field(all, "request");
  Request request;
  request.id = field["id"].as<RequestId>();
  const auto prompt = field["prompt"].as<Value::Words>();
  request.prompt.assign(prompt.begin(), prompt.end());
  field["maxTokens"].read_limit(request.max_tokens);
  request.stop_tokens = field["stopTokens"].list<Token>();
  request.sampling = to_sampling(field["sampling"]);
  field["topLogprobs"].read(request.top_logprobs);
  field["scorePrompt"].read(request.score_prompt);
  field["returnLogits"].read(request.return_logits);
  field["constrained"].read(request.constrained);
  field["session"].read(request.session);
  request.resume_points = field["resumePoints"].list<int>();
  field["systemEnd"].read(request.system_end);
  field["speculate"].read(request.speculate);
  field["pinsSession"].read(request.pins_session);
  field["usesCache"].read(request.uses_cache);
  field["reportsProgress"].read(request.reports_progress);
  for (const Field& image : field["pictures"].items()) request.images.push_back(to_image(image));
  return request;
}

std::vector<uint8_t> to_pixels(const Napi::Value& value) {
  if (!value.IsTypedArray() || value.As<Napi::TypedArray>().ElementSize() != 1)
    throw std::invalid_argument("pixels must be an array of bytes");
  const auto array = value.As<Napi::Uint8Array>();
  return {array.Data(), array.Data() + array.ElementLength()};
}

std::vector<Mask> to_masks(const Napi::Value& value) { return Field(to_value(value), "masks").list<Mask>(); }

}  // namespace rekindle::addon
