// Counts what a model takes of each card and of the host under one placement, before any weight is read.
#pragma once
#include "model/networks.h"

namespace rekindle {

// All that a plan needs to know of a machine. The CPU counts as one card.
struct Machine {
  struct Card {
    const DeviceProfile* profile;
    size_t free_bytes;
  };
  std::vector<Card> cards;
  size_t main_memory;
};

// How a budget of KV is spent.
struct KvShares {
  size_t budget;
  int running_states;
  int context;
  std::vector<PageGroup> groups;
};

// What one card holds.
struct CardLoad {
  Stage stage;
  WeightBytes weights{};
  size_t activation_bytes = 0;
  std::vector<size_t> page_bytes{};  // of each group
  std::optional<StateShape> states{};
  ModelNeeds needs{};
};

class MemoryPlan {
 public:
  // The first three must outlive it. Throws if a card cannot run a tensor or a head.
  MemoryPlan(const Networks& networks, const Machine& machine, const LoadOptions& options, Placement placement,
             int chunk_tokens);

  // Of one recurrent state, or 0.
  [[nodiscard]] size_t state_bytes() const { return states ? states->state_bytes() : 0; }
  // Throws if the user's budget for them cannot be met.
  [[nodiscard]] int snapshots() const;
  // What snapshots take of the device's memory: nothing, unless that is main memory.
  [[nodiscard]] size_t shared_snapshot_bytes() const;
  // Of the weights in host memory, beside a card with memory of its own.
  [[nodiscard]] size_t host_bytes() const;

  // What each card takes to map them.
  [[nodiscard]] size_t page_table_bytes() const { return host_bytes() / 4096 * 8; }

  // The budget holds one state and `least_context`.
  [[nodiscard]] KvShares spend(size_t budget, int least_context, int wanted_context) const;
  // With the running states.
  [[nodiscard]] size_t kv_bytes(const CardLoad& load, const KvShares& shares) const;
  // All that is neither weights, frames, staging nor KV.
  [[nodiscard]] size_t work_bytes(const CardLoad& load, int context) const;
  [[nodiscard]] size_t bytes_without_kv(const CardLoad& load, int context) const;

  Placement placement;
  int chunk_tokens;
  size_t tower_bytes;  // beside its weights
  BatchLimits limits;  // without a context
  std::optional<KvPlan> draft_kv;
  KvPlan kv;
  std::optional<StateShape> states;
  std::vector<CardLoad> loads;  // in the order of the layers, so that of the main card is the last

 private:
  [[nodiscard]] const DeviceProfile& profile_of(int card) const { return *machine_->cards[card].profile; }
  [[nodiscard]] bool is_main(const Stage& stage) const { return stage.card == placement.main_card(); }
  [[nodiscard]] CardLoad count(const Stage& stage) const;
  [[nodiscard]] size_t program_bytes(const Stage& stage, int context) const;

  const Networks* networks_;
  const Machine* machine_;
  const LoadOptions* options_;
};

}  // namespace rekindle
