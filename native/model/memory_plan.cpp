#include "model/memory_plan.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "model/state_plan.h"
#include "model/vision/tower.h"

namespace rekindle {
namespace {

constexpr int kMaxSequences = 64;

// Where an image cannot be cut, a step may have all of its rows beside the chunk.
BatchLimits limits_for(int chunk_tokens, const Decoder& target, const std::optional<TowerSpec>& tower) {
  const int image_rows = tower && target.shape().whole_images ? tower->most_rows : 0;
  return {chunk_tokens + image_rows + kMaxSequences, kMaxSequences, kMaxSequences, 0, 0};
}

const DeviceProfile& main_of(const Machine& machine, const Placement& placement) {
  return *machine.cards.at(placement.main_card()).profile;
}

size_t tower_bytes_of(const DeviceProfile& device, const std::optional<TowerSpec>& tower) {
  if (!tower) return 0;
  return Tower::scratch_bytes(device, *tower) + (device.traits().shares_host_memory ? Tower::row_budget(*tower) : 0);
}

KvPlan checked(const DeviceProfile& device, KvPlan plan, const std::string& owner) {
  for (const KvPlan::Store& store : plan.stores()) {
    if (const Support support = device.supports(store.shape); !support)
      throw std::invalid_argument("the " + owner + "'s attention cannot run: " + support.lack);
  }
  return plan;
}

std::optional<StateShape> checked(const DeviceProfile& device, std::optional<StateShape> shape) {
  if (const Support support = shape ? device.supports(shape->layer) : Support{}; !support)
    throw std::invalid_argument("the model's DeltaNet cannot run: " + support.lack);
  return shape;
}

// A draft model keeps every position, even in layers that slide, since it reads a reply late and in one go.
std::optional<KvPlan> draft_kv_of(const DeviceProfile& device, const Decoder* draft, int step_rows,
                                  const LoadOptions& options) {
  if (draft == nullptr || draft->parts().kv.is_borrowed()) return std::nullopt;
  if (!draft->parts().states.empty()) throw std::invalid_argument("a model with recurrent layers cannot be a draft");
  const bool is_dflash = Field(options.draft, "draft")["dflash"].present();
  return checked(device, KvPlan::of_draft(draft->parts().kv.layers(), step_rows, options.kv_type, is_dflash), "draft");
}

}  // namespace

MemoryPlan::MemoryPlan(const Networks& networks, const Machine& machine, const LoadOptions& options, Placement chosen,
                       int chunk_tokens)
    : placement(std::move(chosen)),
      chunk_tokens(chunk_tokens),
      tower_bytes(tower_bytes_of(main_of(machine, placement), options.tower)),
      limits(limits_for(chunk_tokens, *networks.target, options.tower)),
      draft_kv(draft_kv_of(main_of(machine, placement), networks.draft_layers, limits.rows, options)),
      kv(checked(main_of(machine, placement),
                 {networks.target->parts().kv.layers(), limits.rows, options.kv_type, draft_kv ? &*draft_kv : nullptr},
                 "model")),
      states(checked(main_of(machine, placement), networks.target->parts().states.shape(limits))),
      networks_(&networks),
      machine_(&machine),
      options_(&options) {
  for (const Stage& stage : placement.stages()) loads.push_back(count(stage));
}

CardLoad MemoryPlan::count(const Stage& stage) const {
  const DeviceProfile& device = profile_of(stage.card);
  const Decoder &target = *networks_->target, *draft = networks_->draft_layers;
  const Parts& parts = target.parts();
  CardLoad load{stage};
  WeightBytes& weights = load.weights;
  parts.weights.count(device, placement, stage.card, weights);
  load.activation_bytes = parts.scratch.bytes(device, limits, is_main(stage), placement.has_several_cards());
  load.page_bytes = parts.kv.page_bytes_in(stage, kv);
  if (states) load.states = StateShape{states->layer, parts.states.count_in(stage), states->journal_rows};
  int vocabulary = 0;
  if (is_main(stage)) {
    // A plain token reads nothing of the draft.
    const size_t read_on_card = weights.read_on_card;
    if (draft != nullptr) {
      draft->parts().weights.count(device, placement.for_draft(draft->layers().size()), stage.card, weights);
      load.activation_bytes += draft->parts().scratch.bytes(device, limits, true, placement.has_several_cards());
    }
    weights.read_on_card = read_on_card;
    if (options_->tower) Tower::count_weights(device, *options_->tower, weights);
    // The draft has what the target's layers leave of a page.
    const std::vector<size_t> all = parts.kv.page_bytes_in({stage.card, 0, stage.end_layer}, kv);
    for (int group = 0; group < kv.group_count(); group++) load.page_bytes[group] += kv.page_bytes(group) - all[group];
    vocabulary = std::max(target.shape().vocabulary, draft != nullptr ? draft->shape().vocabulary : 0);
  }
  load.needs = {.matrix_bytes = weights.matrices + weights.frames,
                .sampled_rows = is_main(stage) ? limits.scored_rows : 0,
                .vocabulary = vocabulary,
                .page_bytes = std::reduce(load.page_bytes.begin(), load.page_bytes.end()),
                .step_pages = pages_for(limits.rows),
                .staging_bytes = weights.staging,
                .spilled_inputs = weights.spilled_inputs,
                .spilled_outputs = weights.spilled_outputs,
                .spilled_types = weights.spilled_types};
  return load;
}

size_t MemoryPlan::host_bytes() const {
  size_t bytes = 0;
  for (const CardLoad& load : loads) bytes += load.weights.on_host;
  return bytes;
}

int MemoryPlan::snapshots() const {
  if (!states || !options_->keeps_snapshots) return 0;
  const WeightBytes& weights = loads.back().weights;
  const bool is_shared = profile_of(placement.main_card()).traits().shares_host_memory;
  const size_t available = machine_->main_memory, taken = is_shared ? weights.matrices + weights.vectors : host_bytes();
  // Weights that do not fit get an error of their own.
  return taken >= available ? 1 : snapshot_states(*states, options_->snapshot_bytes, available - taken);
}

size_t MemoryPlan::shared_snapshot_bytes() const {
  return profile_of(placement.main_card()).traits().shares_host_memory ? snapshots() * state_bytes() : 0;
}

KvShares MemoryPlan::spend(size_t budget, int least_context, int wanted_context) const {
  const int running =
      states ? running_states(*states, budget, budget - kv.least_bytes(least_context), limits.segments) : 0;
  const size_t for_pages = budget - running * state_bytes();
  const int context = kv.longest_context(for_pages, wanted_context);
  return {budget, running, context, kv.divide(for_pages, context)};
}

size_t MemoryPlan::kv_bytes(const CardLoad& load, const KvShares& shares) const {
  size_t bytes = load.states ? shares.running_states * load.states->state_bytes() : 0;
  for (int group = 0; group < kv.group_count(); group++) bytes += load.page_bytes[group] * shares.groups[group].pages;
  return bytes;
}

size_t MemoryPlan::program_bytes(const Stage& stage, int context) const {
  const DeviceProfile& device = profile_of(stage.card);
  BatchLimits own = limits;
  own.context = context, own.page_groups = kv.group_count();
  const auto of = [&](const Decoder& network) {
    const KvLayers& layers = network.parts().kv;
    return device.program_bytes(layers.with_heads(own)) + layers.rope_bytes(device, context);
  };
  if (!is_main(stage) || networks_->draft_layers == nullptr) return of(*networks_->target);
  // A DFlash draft has up to two more programs, which do not attend: for its context, and for a Markov head.
  return of(*networks_->target) + of(*networks_->draft_layers) + (draft_kv ? 2 * device.program_bytes(own) : 0);
}

size_t MemoryPlan::work_bytes(const CardLoad& load, int context) const {
  return load.activation_bytes + profile_of(load.stage.card).scratch_bytes(load.needs) +
         program_bytes(load.stage, context) + (load.states ? load.states->journal_bytes() : 0) +
         (is_main(load.stage) ? tower_bytes + shared_snapshot_bytes() : 0);
}

size_t MemoryPlan::bytes_without_kv(const CardLoad& load, int context) const {
  const WeightBytes& weights = load.weights;
  return weights.matrices + weights.vectors + weights.frames + weights.staging + work_bytes(load, context);
}

}  // namespace rekindle
