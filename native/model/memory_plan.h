// Counts what a model will take of a device's memory, before any weight is read.
#pragma once
#include "model/decoder.h"
#include "model/load.h"

namespace rekindle {

class MemoryPlan {
 public:
  // Throws if the device cannot run a tensor or a head. `draft` may be null.
  MemoryPlan(Device& device, const Decoder& target, const Decoder* draft, const LoadOptions& options);

  // On the device.
  [[nodiscard]] size_t weight_bytes() const { return weights.matrices + weights.vectors; }
  // Of one recurrent state, or 0.
  [[nodiscard]] size_t state_bytes() const { return states ? states->state_bytes() : 0; }
  // What snapshots take of the device's memory: nothing, unless that is main memory.
  [[nodiscard]] size_t shared_snapshot_bytes() const {
    return device_.traits().shares_host_memory ? snapshots * state_bytes() : 0;
  }
  // Everything but the KV pages and the running states, for a context of this length.
  [[nodiscard]] size_t bytes_without_kv(int context) const;
  // The KV budget when the user gave none. It is for when the weights are loaded, and only `late_bytes` are still to
  // come.
  [[nodiscard]] size_t default_kv_bytes(int wanted_context) const;

 private:
  [[nodiscard]] WeightBytes count_weights(const std::optional<TowerSpec>& tower) const;
  [[nodiscard]] int choose_chunk() const;
  [[nodiscard]] int count_snapshots(const LoadOptions& options) const;
  // Of what is made together with the pages.
  [[nodiscard]] size_t late_bytes(int context) const;
  [[nodiscard]] size_t activation_bytes(int chunk) const;
  [[nodiscard]] size_t program_bytes(int context) const;

  Device& device_;
  const std::vector<const Decoder*> networks_;  // the target first

 public:
  const WeightBytes weights;
  const size_t tower_bytes;  // beside its weights
  const int image_rows;      // that a step may have beside its chunk, where an image cannot be cut
  const int chunk_tokens;
  const BatchLimits limits;  // without a context
  const std::optional<KvPlan> draft_kv;
  const KvPlan kv;
  const std::optional<StateShape> states;
  const int snapshots;
  const ModelNeeds needs;
};

}  // namespace rekindle
