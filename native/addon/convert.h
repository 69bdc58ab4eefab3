// Between JavaScript values and the engine's types, as src/worker/addon.ts declares them.
#pragma once
#include <napi.h>

#include "engine/runtime.h"

namespace rekindle::addon {

// A plan needs only the shapes of tensors, whose files may not have been downloaded.
enum class Tensors : bool { kReadable, kOutlined };

// Each Tensor of models/spec.ts in it, wherever it lies, becomes a source that reads its file.
Value to_value(const Napi::Value& value, Tensors tensors = Tensors::kReadable);
RuntimeOptions to_runtime_options(const Napi::Value& value, Tensors tensors = Tensors::kReadable);
Request to_request(const Napi::Value& value);
std::vector<Mask> to_masks(const Napi::Value& value);
std::vector<uint8_t> to_pixels(const Napi::Value& value);

Napi::Value from_events(Napi::Env env, const std::vector<Event>& events);
Napi::Value from_plan(Napi::Env env, const PlanReport& plan);
Napi::Value from_facts(Napi::Env env, const Runtime& runtime);
Napi::Value from_stats(Napi::Env env, const EngineStats& stats);
Napi::Value from_device(Napi::Env env, const OpenedDevice& opened);

}  // namespace rekindle::addon
