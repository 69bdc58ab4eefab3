// Plans a model for a machine's devices, and loads it there.
#pragma once
#include <memory>
#include <string>

#include "device/open_device.h"
#include "model/plan_report.h"
#include "model/vision/tower.h"

namespace rekindle {

KvType kv_type_named(const std::string& name);

struct LoadedModel {
  std::unique_ptr<Network> network;
  std::unique_ptr<Network> draft;        // a Decoder, a Dflash or an Mtp; may be null
  std::unique_ptr<Assistant> assistant;  // if that Decoder is the layers of one
  std::unique_ptr<Tower> tower;
  PlanReport plan;
  std::string arithmetic_id;  // of its devices, as each has one
  size_t weight_bytes = 0;    // wherever they lie, with the draft's and the tower's
  size_t tower_bytes = 0;     // set aside for it, beside its weights
  size_t state_bytes = 0;     // of one
  double bus_rate = 0;        // in bytes a second, of the slowest card that fetches weights; 0 if none does
};

// `spec` is a ModelSpec of models/spec.ts. What the devices cannot run or hold is refused before any weight is read.
// Further cards are opened as the model needs them.
LoadedModel load_model(OpenedDevice& opened, const Value& spec, const LoadOptions& options);
LoadedModel load_model(Device& device, const Value& spec, const LoadOptions& options);

// What `load_model` would do or refuse. These two read no tensor.
PlanReport plan_model(OpenedDevice& opened, const Value& spec, const LoadOptions& options);
// For cards that are known only by how much of each may be taken. It needs no GPU.
PlanReport plan_model(std::span<const size_t> card_bytes, bool cuda_graphs, const Value& spec,
                      const LoadOptions& options);

}  // namespace rekindle
