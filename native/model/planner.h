// Decides where a model's weights lie and how much KV it gets. It is a pure function of the shapes and the free bytes.
#pragma once
#include <algorithm>

#include "model/memory_plan.h"

namespace rekindle {

struct ModelPlan {
  MemoryPlan memory;
  KvShares kv;
  std::vector<std::string> notes{};
};

// Main memory that weights may be pinned in. The rest is for the system and the server.
size_t pinnable_bytes(size_t main_memory);

class Planner {
 public:
  // All three must outlive it and its plans.
  Planner(const Networks& networks, const Machine& machine, const LoadOptions& options);

  // Whether these cards are too few to hold the model whole.
  [[nodiscard]] bool wants_another_card() const;
  // Throws if the model fits nowhere.
  [[nodiscard]] ModelPlan plan() const;

 private:
  [[nodiscard]] MemoryPlan count(Placement placement, int chunk_tokens) const;
  [[nodiscard]] size_t free_bytes(const CardLoad& load) const { return machine_.cards[load.stage.card].free_bytes; }
  [[nodiscard]] KvShares least_kv(const MemoryPlan& memory, int context) const;
  [[nodiscard]] size_t needed_bytes(const MemoryPlan& memory, size_t stage, int context) const;
  [[nodiscard]] bool fits(const MemoryPlan& memory, size_t stage, int context) const;
  [[nodiscard]] bool fits(const MemoryPlan& memory, int context) const;
  [[nodiscard]] size_t host_allowance(const MemoryPlan& memory) const;
  [[nodiscard]] int most_cards() const;
  [[nodiscard]] int usable_cards() const { return std::min(static_cast<int>(machine_.cards.size()), most_cards()); }

  [[nodiscard]] Placement split(int cards, int context) const;
  [[nodiscard]] MemoryPlan resident(const Placement& placement, int context) const;
  [[nodiscard]] MemoryPlan spilled(Placement placement) const;
  [[nodiscard]] std::optional<MemoryPlan> on_fewest_cards(int context) const;
  [[nodiscard]] bool affords_chunk(const MemoryPlan& memory, const MemoryPlan& shortest) const;
  void spill_stage(MemoryPlan& memory, size_t stage) const;
  void fill_frames(MemoryPlan& memory, size_t stage) const;
  void relieve_host(MemoryPlan& memory) const;
  [[nodiscard]] MemoryPlan place() const;
  [[nodiscard]] size_t default_kv_bytes(const MemoryPlan& memory, int least_context) const;
  [[noreturn]] void refuse(const MemoryPlan& whole, const MemoryPlan* with_spill) const;

  const Networks& networks_;
  const Machine& machine_;
  const LoadOptions& options_;
  const DeviceTraits traits_;
  const bool has_experts_;
  const int wanted_context_, least_context_;
};

}  // namespace rekindle
