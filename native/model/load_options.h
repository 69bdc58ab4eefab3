// What a user can choose about a model's memory.
#pragma once
#include <optional>

#include "device/resources.h"
#include "model/placement.h"
#include "model/spec/field.h"
#include "model/vision/tower_spec.h"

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
  bool spills = true;                    // weights that do not fit on the cards may lie in host memory
  bool spreads = false;                  // further cards are also taken for a context beyond the floor
  size_t main_memory = 0;                // to plan with, in place of what is available
  std::optional<Placement> placement{};  // in place of the planner's, for measuring and comparing placements
};

}  // namespace rekindle
