// Fits a model and its KV into a device's memory.
#pragma once
#include <memory>
#include <string>
#include <vector>

#include "model/assistant.h"
#include "model/spec/field.h"
#include "model/vision/tower.h"

namespace rekindle {

// Zero means the default.
struct LoadOptions {
  size_t kv_bytes = 0;
  int max_context = 0;
  int chunk_tokens = 0;
  Value draft{};  // a DraftSpec of models/spec.ts, if there is a draft
  std::optional<TowerSpec> tower{};
  KvType kv_type = KvType::kF16;  // of the draft too
  size_t snapshot_bytes = 0;
  bool keeps_snapshots = true;
};

KvType kv_type_named(const std::string& name);

struct LoadedModel {
  std::unique_ptr<Network> network;
  std::unique_ptr<Network> draft;        // a Decoder, a Dflash or an Mtp; may be null
  std::unique_ptr<Assistant> assistant;  // if that Decoder is the layers of one
  std::unique_ptr<Tower> tower;
  int chunk_tokens = 0;
  size_t weight_bytes = 0;   // with the draft's and the tower's
  size_t tower_bytes = 0;    // set aside for it, beside its weights
  size_t kv_bytes = 0;       // with the running recurrent states
  size_t state_bytes = 0;    // of one
  size_t planned_bytes = 0;  // of all that it has on the device, at most
  std::vector<std::string> notes;
};

// `spec` is a ModelSpec of models/spec.ts. What the device cannot run or hold is refused before any weight is read.
LoadedModel load_model(Device& device, const Value& spec, const LoadOptions& options);

}  // namespace rekindle
