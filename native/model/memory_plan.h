// Counts what a model will take of a device's memory, before any weight is read.
#pragma once
#include "model/kv_plan.h"
#include "model/load.h"

namespace rekindle {

class MemoryPlan {
 public:
  // The specs must be valid, and outlive the plan.
  MemoryPlan(Device& device, const ModelSpec& spec, const LoadOptions& options);

  // Everything but the KV pages, for a context of this length.
  [[nodiscard]] size_t bytes_without_kv(int context) const;
  // The KV budget when the user gave none. It is for when the weights are loaded, and only programs are still to come.
  [[nodiscard]] size_t default_kv_bytes(int wanted_context) const;

 private:
  [[nodiscard]] size_t sum_over_tensors(const std::function<size_t(const MatrixSource&)>& bytes_of) const;
  [[nodiscard]] int choose_chunk() const;
  [[nodiscard]] size_t activation_bytes(int rows) const;
  [[nodiscard]] size_t program_bytes(int context) const;
  [[nodiscard]] ModelNeeds count_needs() const;

  Device& device_;
  const ModelSpec& spec_;
  const LoadOptions& options_;
  const size_t matrix_bytes_;

 public:
  const size_t file_bytes;    // of all weights
  const size_t weight_bytes;  // the same on the device, with their padding
  const size_t tower_bytes;   // beside its weights
  const int chunk_tokens;
  const BatchLimits limits;  // without a context
  const std::optional<KvPlan> draft_kv;
  const KvPlan kv;
  const ModelNeeds needs;
};

}  // namespace rekindle
