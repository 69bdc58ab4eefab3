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
  std::optional<DiskOptions> disk{};
  int save_at_exit_ms = 20'000;

  // With what the other options change about memory.
  [[nodiscard]] LoadOptions for_load() const;
};

struct Runtime {
  Runtime(const Value& spec, const RuntimeOptions& options) : Runtime(open_device(options.device), spec, options) {}
  Runtime(OpenedDevice device, const Value& spec, const RuntimeOptions& options);

  // Apart from loading, because it runs the model once, which a start need not wait for.
  void open_disk();
  // The engine's, and the device's warnings.
  std::vector<Event> take_events();
  // The engine's, and the traffic of spilled weights.
  [[nodiscard]] EngineStats stats() const;

  std::chrono::milliseconds save_at_exit;
  OpenedDevice opened;
  LoadedModel model;
  std::optional<DiskOptions> disk;
  std::unique_ptr<Drafter> drafter;  // may be null
  Engine engine;
};

}  // namespace rekindle
