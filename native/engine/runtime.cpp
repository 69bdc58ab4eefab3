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

EngineOptions for_device(EngineOptions options, const Device& device, int chunk_tokens) {
  const DeviceTraits traits = device.traits();
  options.chunks = {chunk_tokens, std::min(chunk_tokens, traits.chunk_tokens_beside_streams), traits.tile_rows};
  options.drafts.graph_captures = [&device] { return device.graph_captures(); };
  return options;
}

LoadOptions load_options(const RuntimeOptions& options) {
  LoadOptions load = options.load;
  load.keeps_snapshots = options.engine.warm_resume;
  return load;
}

std::optional<DiskOptions> on_device(const RuntimeOptions& options, const Device& device) {
  std::optional<DiskOptions> disk = options.disk;
  if (!disk) return disk;
  disk->identity.append(device.arithmetic_id()).append(std::to_string(static_cast<int>(options.load.kv_type)));
  return disk;
}

}  // namespace

Runtime::Runtime(OpenedDevice device, const Value& spec, const RuntimeOptions& options)
    : disk(on_device(options, *device.device)),
      save_at_exit(options.save_at_exit_ms),
      opened(std::move(device)),
      model(load_model(*opened.device, spec, load_options(options))),
      drafter(drafter_for(model, options)),
      engine(*model.network, for_device(options.engine, *opened.device, model.chunk_tokens), drafter.get(),
             model.tower.get()) {}

std::vector<Event> Runtime::take_events() {
  std::vector<Event> events = engine.take_events();
  for (std::string& line : opened.device->take_warnings()) events.emplace_back(WarningEvent{std::move(line)});
  return events;
}

void Runtime::open_disk() {
  if (disk) engine.open_disk(*disk);
}

}  // namespace rekindle
