// A device, a model on it and the engine that drives them, put together from a user's settings.
#pragma once
#include "device/open_device.h"
#include "engine/engine.h"
#include "model/load.h"

namespace rekindle {

struct RuntimeOptions {
  DeviceOptions device;
  LoadOptions load;
  EngineOptions engine;  // its chunks follow from the device and `load`
};

struct Runtime {
  Runtime(const ModelSpec& spec, const RuntimeOptions& options) : Runtime(open_device(options.device), spec, options) {}
  Runtime(OpenedDevice device, const ModelSpec& spec, const RuntimeOptions& options)
      : opened(std::move(device)),
        model(load_model(*opened.device, spec, options.load)),
        engine(*model.network, with_chunks(options.engine)) {}

  OpenedDevice opened;
  LoadedModel model;
  Engine engine;

 private:
  [[nodiscard]] EngineOptions with_chunks(EngineOptions options) const {
    options.chunks = {model.chunk_tokens, std::min(model.chunk_tokens, opened.device->has_own_memory() ? 256 : 48)};
    return options;
  }
};

}  // namespace rekindle
