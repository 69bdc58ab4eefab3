// A plan's figures, as a user is shown them.
#pragma once
#include "model/planner.h"

namespace rekindle {

struct CardReport {
  int first_layer = 0;
  int layers = 0;
  size_t weight_bytes = 0;
  size_t cache_bytes = 0;  // of the frames
  size_t staging_bytes = 0;
  size_t kv_bytes = 0;  // with the running states
  size_t work_bytes = 0;
  size_t reserved_bytes = 0;  // beside `bytes`
  int spilled_dense_layers = 0;
  int spilled_expert_layers = 0;
  int cached_experts = 0;  // in each of those layers
  int experts = 0;

  // All that a load allocates.
  [[nodiscard]] size_t bytes() const { return weight_bytes + cache_bytes + staging_bytes + kv_bytes + work_bytes; }
};

struct PlanReport {
  std::string device;
  int context = 0;
  int chunk_tokens = 0;
  std::vector<CardReport> cards{};  // one for each of the machine's; the CPU counts as one
  size_t host_bytes = 0;            // of the weights that a card reads from host memory
  size_t main_memory_bytes = 0;     // with snapshots, and with all of a device that has no memory of its own
  bool embedding_on_host = false;
  size_t kv_bytes = 0;
  size_t read_on_cards = 0;  // by one token, if its experts are chosen evenly
  size_t read_on_host = 0;
  std::vector<std::string> notes{};
};

PlanReport report_of(const ModelPlan& plan, const Networks& networks, const Machine& machine);

}  // namespace rekindle
