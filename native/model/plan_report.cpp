#include "model/plan_report.h"

namespace rekindle {
namespace {

CardReport report_card(const ModelPlan& plan, const CardLoad& load, const Weights& weights) {
  const MemoryPlan& memory = plan.memory;
  CardReport card{.first_layer = load.stage.first_layer,
                  .layers = load.stage.end_layer - load.stage.first_layer,
                  .weight_bytes = load.weights.matrices + load.weights.vectors,
                  .cache_bytes = load.weights.frames,
                  .staging_bytes = load.weights.staging,
                  .kv_bytes = memory.kv_bytes(load, plan.kv),
                  .work_bytes = memory.work_bytes(load, plan.kv.context)};
  for (int layer = load.stage.first_layer; layer < load.stage.end_layer; layer++) {
    const LayerPlace& place = memory.placement.layers[layer];
    card.experts = std::max(card.experts, weights.experts_in(layer));
    card.spilled_dense_layers += place.dense_on_host ? 1 : 0;
    if (place.frames) card.spilled_expert_layers++, card.cached_experts = *place.frames;
  }
  return card;
}

}  // namespace

PlanReport report_of(const ModelPlan& plan, const Networks& networks, const Machine& machine) {
  const MemoryPlan& memory = plan.memory;
  PlanReport report{.context = plan.kv.context,
                    .chunk_tokens = memory.chunk_tokens,
                    .cards = std::vector<CardReport>(machine.cards.size()),
                    .host_bytes = memory.host_bytes(),
                    .embedding_on_host = memory.placement.embedding_on_host,
                    .notes = plan.notes};
  for (const CardLoad& load : memory.loads) {
    const DeviceProfile& device = *machine.cards[load.stage.card].profile;
    CardReport& card = report.cards[load.stage.card] = report_card(plan, load, networks.target->parts().weights);
    card.reserved_bytes = device.reserved_bytes() + memory.page_table_bytes();
    report.device += (report.device.empty() ? "" : " and ") + device.description();
    report.kv_bytes += card.kv_bytes;
    report.read_on_cards += load.weights.read_on_card, report.read_on_host += load.weights.read_on_host;
    report.main_memory_bytes = device.traits().shares_host_memory
                                   ? card.bytes()
                                   : report.host_bytes + memory.snapshots() * memory.state_bytes();
  }
  return report;
}

}  // namespace rekindle
