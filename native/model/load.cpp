#include "model/load.h"

#include <algorithm>
#include <stdexcept>

#include "device/cuda/profile.h"
#include "device/host_access.h"
#include "host/machine.h"
#include "model/feature_draft.h"

namespace rekindle {
namespace {

size_t main_memory_for(const LoadOptions& options) {
  return options.main_memory > 0 ? options.main_memory : available_memory();
}

Machine machine_of(std::span<Device* const> devices, const LoadOptions& options) {
  Machine machine{{}, main_memory_for(options)};
  for (const Device* device : devices) {
    const bool is_given = options.main_memory > 0 && device->traits().shares_host_memory;
    const size_t reserved = std::min(device->reserved_bytes(), options.main_memory);
    machine.cards.push_back({device, is_given ? options.main_memory - reserved : device->free_bytes()});
  }
  return machine;
}

Machine open_enough_cards(OpenedDevice& opened, const Networks& networks, const LoadOptions& options) {
  Machine machine = machine_of(opened.all(), options);
  while (opened.open_next && Planner(networks, machine, options).wants_another_card()) {
    std::unique_ptr<Device> next = opened.open_next(opened.notes);
    if (!next) break;
    opened.further.push_back(std::move(next));
    machine = machine_of(opened.all(), options);
  }
  return machine;
}

// Like cards give the bits of one. Unlike ones may round attention differently, so then the split matters too.
std::string arithmetic_of(std::span<Device* const> cards, const Placement& placement) {
  std::string first = cards[placement.card_of(0)]->arithmetic_id(), id = first, last = first;
  for (const Stage& stage : placement.stages()) {
    std::string own = cards[stage.card]->arithmetic_id();
    if (own != last) id += " from layer " + std::to_string(stage.first_layer) + " " + own;
    last = std::move(own);
  }
  return id;
}

void attach(Networks& networks, const ModelPlan& plan, Device& main_card) {
  const MemoryPlan& memory = plan.memory;
  std::vector<PageGroup> groups = plan.kv.groups;
  std::vector draft_groups{groups.front()};
  if (memory.kv.has_draft_window()) draft_groups.push_back(groups.back()), groups.pop_back();
  const int context = plan.kv.context;
  networks.target->attach(memory.kv, groups, context, {plan.kv.running_states, memory.snapshots()});
  if (memory.draft_kv) networks.draft_layers->attach(*memory.draft_kv, draft_groups, context);
  if (networks.assistant)
    networks.draft_layers->attach(memory.kv, groups, context), networks.assistant->attach(main_card);
  if (auto* features = dynamic_cast<FeatureDraft*>(networks.draft.get())) features->attach(main_card);
}

LoadedModel load_on(std::span<Device* const> cards, const Machine& machine, Networks networks,
                    const LoadOptions& options) {
  const ModelPlan plan = Planner(networks, machine, options).plan();
  const MemoryPlan& memory = plan.memory;
  LoadedModel loaded{.plan = report_of(plan, networks, machine),
                     .arithmetic_id = arithmetic_of(cards, memory.placement),
                     .tower_bytes = memory.tower_bytes,
                     .state_bytes = memory.state_bytes()};
  for (const CardLoad& load : memory.loads) {
    cards[load.stage.card]->prepare_for(load.needs);
    loaded.weight_bytes += load.weights.in_file;
  }
  Device& main_card = *cards[memory.placement.main_card()];
  networks.target->load(cards, memory.placement, memory.limits);
  if (Decoder* draft = networks.draft_layers)
    draft->load(cards, memory.placement.for_draft(draft->layers().size()), memory.limits);
  if (options.tower) loaded.tower = std::make_unique<Tower>(main_card, *options.tower);
  attach(networks, plan, main_card);
  for (const CardLoad& load : memory.loads) {
    if (load.needs.staging_bytes == 0) continue;
    const double rate = cards[load.stage.card]->host_access()->measure_rates();
    loaded.bus_rate = loaded.bus_rate > 0 ? std::min(loaded.bus_rate, rate) : rate;
  }
  loaded.network = std::move(networks.target), loaded.draft = std::move(networks.draft);
  loaded.assistant = std::move(networks.assistant);
  return loaded;
}

}  // namespace

KvType kv_type_named(const std::string& name) {
  if (name == "f16") return KvType::kF16;
  if (name == "q8_0") return KvType::kQ8_0;
  throw std::invalid_argument("the KV type must be f16 or q8_0, and not " + name);
}

LoadedModel load_model(OpenedDevice& opened, const Value& spec, const LoadOptions& options) {
  Networks networks(spec, options);
  const Machine machine = open_enough_cards(opened, networks, options);
  return load_on(opened.all(), machine, std::move(networks), options);
}

LoadedModel load_model(Device& device, const Value& spec, const LoadOptions& options) {
  const std::array cards{&device};
  return load_on(cards, machine_of(cards, options), Networks(spec, options), options);
}

PlanReport plan_model(OpenedDevice& opened, const Value& spec, const LoadOptions& options) {
  const Networks networks(spec, options);
  const Machine machine = open_enough_cards(opened, networks, options);
  return report_of(Planner(networks, machine, options).plan(), networks, machine);
}

PlanReport plan_model(std::span<const size_t> card_bytes, bool cuda_graphs, const Value& spec,
                      const LoadOptions& options) {
  if (card_bytes.empty()) throw std::invalid_argument("a plan needs at least one card");
  const Networks networks(spec, options);
  const cuda::CardProfile card(cuda::any_card(), cuda_graphs);
  Machine machine{{}, main_memory_for(options)};
  for (const size_t bytes : card_bytes)
    machine.cards.push_back({&card, bytes - std::min(bytes, card.reserved_bytes())});
  return report_of(Planner(networks, machine, options).plan(), networks, machine);
}

}  // namespace rekindle
