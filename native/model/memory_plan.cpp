#include "model/memory_plan.h"

#include <algorithm>
#include <stdexcept>

#include "host/machine.h"
#include "model/state_plan.h"

namespace rekindle {
namespace {

constexpr int kMaxSequences = 64;

BatchLimits limits_for(int prompt_rows) { return {prompt_rows + kMaxSequences, kMaxSequences, kMaxSequences, 0, 0}; }

size_t tower_bytes_of(Device& device, const std::optional<TowerSpec>& tower) {
  if (!tower) return 0;
  return Tower::scratch_bytes(device, *tower) + (device.traits().shares_host_memory ? Tower::row_budget(*tower) : 0);
}

KvPlan checked(const Device& device, KvPlan plan, const std::string& owner) {
  for (const KvPlan::Store& store : plan.stores()) {
    if (const Support support = device.supports(store.shape); !support)
      throw std::invalid_argument("the " + owner + "'s attention cannot run: " + support.lack);
  }
  return plan;
}

std::optional<StateShape> checked(const Device& device, std::optional<StateShape> shape) {
  if (const Support support = shape ? device.supports(shape->layer) : Support{}; !support)
    throw std::invalid_argument("the model's DeltaNet cannot run: " + support.lack);
  return shape;
}

// A draft model keeps every position, even in layers that slide, since it reads a reply late and in one go.
std::optional<KvPlan> draft_kv_of(const Device& device, const Decoder* draft, int step_rows,
                                  const LoadOptions& options) {
  if (draft == nullptr || draft->parts().kv.is_borrowed()) return std::nullopt;
  if (!draft->parts().states.empty()) throw std::invalid_argument("a model with recurrent layers cannot be a draft");
  const bool is_dflash = Field(options.draft, "draft")["dflash"].present();
  return checked(device, KvPlan::of_draft(draft->parts().kv.layers(), step_rows, options.kv_type, is_dflash), "draft");
}

}  // namespace

MemoryPlan::MemoryPlan(Device& device, const Decoder& target, const Decoder* draft, const LoadOptions& options)
    : device_(device),
      networks_(draft != nullptr ? std::vector{&target, draft} : std::vector{&target}),
      weights(count_weights(options.tower)),
      tower_bytes(tower_bytes_of(device, options.tower)),
      image_rows(options.tower && target.shape().whole_images ? options.tower->most_rows : 0),
      chunk_tokens(options.chunk_tokens > 0 ? options.chunk_tokens : choose_chunk()),
      limits(limits_for(chunk_tokens + image_rows)),
      draft_kv(draft_kv_of(device, draft, limits.rows, options)),
      kv(checked(device, {target.parts().kv.layers(), limits.rows, options.kv_type, draft_kv ? &*draft_kv : nullptr},
                 "model")),
      states(checked(device, target.parts().states.shape(limits))),
      snapshots(count_snapshots(options)),
      needs{weights.matrices, limits.scored_rows,
            std::max(target.shape().vocabulary, networks_.back()->shape().vocabulary), kv.all_page_bytes(),
            pages_for(limits.rows)} {}

WeightBytes MemoryPlan::count_weights(const std::optional<TowerSpec>& tower) const {
  WeightBytes bytes;
  for (const Decoder* network : networks_) network->parts().weights.count(device_, bytes);
  if (tower) Tower::count_weights(device_, *tower, bytes);
  return bytes;
}

// A longer chunk must not take more than an eighth of what the weights leave for the context.
int MemoryPlan::choose_chunk() const {
  const DeviceTraits traits = device_.traits();
  int chunk = networks_.front()->parts().scratch.has_experts() ? traits.chunk_tokens_with_experts : traits.chunk_tokens;
  while (chunk > traits.chunk_tokens && weight_bytes() + 8 * activation_bytes(chunk) > device_.free_bytes()) chunk /= 2;
  return chunk;
}

int MemoryPlan::count_snapshots(const LoadOptions& options) const {
  if (!states || !options.keeps_snapshots) return 0;
  const size_t available = available_memory(), taken = device_.traits().shares_host_memory ? weight_bytes() : 0;
  // Weights that do not fit get an error of their own.
  return taken >= available ? 1 : snapshot_states(*states, options.snapshot_bytes, available - taken);
}

size_t MemoryPlan::late_bytes(int context) const {
  return program_bytes(context) + (states ? states->journal_bytes() : 0) + shared_snapshot_bytes();
}

size_t MemoryPlan::activation_bytes(int chunk) const {
  size_t bytes = 0;
  for (const Decoder* network : networks_)
    bytes += network->parts().scratch.bytes(limits_for(chunk + image_rows), device_.traits());
  return bytes;
}

size_t MemoryPlan::program_bytes(int context) const {
  BatchLimits own = limits;
  own.context = context, own.page_groups = kv.group_count();
  // A DFlash draft has up to two more programs, which do not attend: for its context, and for a Markov head.
  size_t bytes = draft_kv ? 2 * device_.program_bytes(own) : 0;
  for (const Decoder* network : networks_) {
    const KvLayers& layers = network->parts().kv;
    bytes += device_.program_bytes(layers.with_heads(own)) + layers.rope_bytes(device_, context);
  }
  return bytes;
}

size_t MemoryPlan::bytes_without_kv(int context) const {
  return weight_bytes() + tower_bytes + activation_bytes(chunk_tokens) + device_.scratch_bytes(needs) +
         late_bytes(context);
}

// Main memory is shared with the user's other programs, so the cache takes half of it, or more for one full context.
size_t MemoryPlan::default_kv_bytes(int wanted_context) const {
  const bool shared = device_.traits().shares_host_memory;
  const size_t now = device_.free_bytes();
  // Main memory that the tower has not touched yet still counts as free.
  const size_t to_come = late_bytes(kv.longest_context(now, wanted_context)) + (shared ? tower_bytes : 0);
  const size_t free = std::max(now, to_come) - to_come, most = free / 10 * 9;
  return shared ? std::clamp(kv.least_bytes(wanted_context) + state_bytes(), free / 2, most) : most;
}

}  // namespace rekindle
