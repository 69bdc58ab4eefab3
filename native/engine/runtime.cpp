#include "engine/runtime.h"

#include <algorithm>
#include <stdexcept>

#include "engine/draft/assistant_drafter.h"
#include "engine/draft/block_drafter.h"
#include "engine/draft/model_drafter.h"
#include "engine/draft/mtp_drafter.h"

namespace rekindle {
namespace {

std::unique_ptr<Drafter> drafter_for(const LoadedModel& model, const RuntimeOptions& options) {
  if (!model.draft) return nullptr;
  const int token_count = options.engine.token_count;
  if (token_count > model.draft->shape().vocabulary)
    throw std::invalid_argument("the tokenizer has more tokens than the draft has embeddings");
  if (model.assistant) return std::make_unique<AssistantDrafter>(*model.assistant, token_count);
  if (auto* dflash = dynamic_cast<Dflash*>(model.draft.get()))
    return std::make_unique<BlockDrafter>(*dflash, token_count);
  if (auto* mtp = dynamic_cast<Mtp*>(model.draft.get())) return std::make_unique<MtpDrafter>(*mtp, token_count);
  return std::make_unique<ModelDrafter>(*model.draft, token_count);
}

// A step that fetches experts costs about the same whatever its chunk, so a short one would only waste the fetch.
EngineOptions for_model(EngineOptions options, const OpenedDevice& opened, const PlanReport& plan) {
  const DeviceTraits traits = opened.device->traits();
  const bool fetches_experts = std::ranges::any_of(plan.cards, &CardReport::spilled_expert_layers);
  const int chunk = plan.chunk_tokens;
  options.chunks = {chunk, fetches_experts ? chunk : std::min(chunk, traits.chunk_tokens_beside_streams),
                    traits.tile_rows, fetches_experts ? 0.25 : 0};
  options.drafts.graph_captures = [devices = opened.all()] {
    int64_t captures = 0;
    for (const Device* device : devices) captures += device->graph_captures();
    return captures;
  };
  return options;
}

std::optional<DiskOptions> for_arithmetic(const RuntimeOptions& options, const LoadedModel& model) {
  std::optional<DiskOptions> disk = options.disk;
  if (!disk) return disk;
  disk->identity.append(model.arithmetic_id).append(std::to_string(static_cast<int>(options.load.kv_type)));
  return disk;
}

}  // namespace

LoadOptions RuntimeOptions::for_load() const {
  LoadOptions whole = load;
  whole.keeps_snapshots = engine.warm_resume;
  whole.spreads |= device.gpu_bytes.size() > 1;
  return whole;
}

Runtime::Runtime(OpenedDevice device, const Value& spec, const RuntimeOptions& options)
    : save_at_exit(options.save_at_exit_ms),
      opened(std::move(device)),
      model(load_model(opened, spec, options.for_load())),
      disk(for_arithmetic(options, model)),
      drafter(drafter_for(model, options)),
      engine(*model.network, for_model(options.engine, opened, model.plan), drafter.get(), model.tower.get()) {}

std::vector<Event> Runtime::take_events() {
  std::vector<Event> events = engine.take_events();
  for (Device* device : opened.all()) {
    for (std::string& line : device->take_warnings()) events.emplace_back(WarningEvent{std::move(line)});
  }
  return events;
}

EngineStats Runtime::stats() const {
  EngineStats stats = engine.stats();
  if (model.bus_rate == 0) return stats;
  Traffic& traffic = stats.traffic.emplace();
  for (Device* device : opened.all()) traffic += device->host_access()->traffic();
  return stats;
}

void Runtime::open_disk() {
  if (disk) engine.open_disk(*disk);
}

}  // namespace rekindle
