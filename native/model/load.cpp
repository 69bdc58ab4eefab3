#include "model/load.h"

#include <algorithm>
#include <stdexcept>

#include "host/machine.h"
#include "model/dflash.h"
#include "model/memory_plan.h"
#include "model/mtp.h"
#include "model/state_plan.h"

namespace rekindle {
namespace {

// A shorter context is of no use, so a model that leaves less does not fit.
constexpr int kLeastContext = 512;

struct Draft {
  std::unique_ptr<Network> network{};
  Decoder* layers = nullptr;
  std::unique_ptr<Assistant> assistant{};
};

Draft build_draft(const Value& value, Decoder& target) {
  if (!value.present()) return {};
  const Field spec(value, "draft"), dflash = spec["dflash"], mtp = spec["mtp"], assistant = spec["assistant"];
  const bool borrows = dflash.present() || (mtp.present() && mtp["borrowsVocabulary"].as<bool>());
  auto layers =
      std::make_unique<Decoder>(spec["network"], borrows ? &target : nullptr, assistant.present() ? &target : nullptr);
  Draft draft{nullptr, layers.get()};
  if (dflash.present()) {
    draft.network = std::make_unique<Dflash>(dflash, std::move(layers), target);
  } else if (mtp.present()) {
    draft.network = std::make_unique<Mtp>(mtp, std::move(layers), target);
  } else {
    if (assistant.present()) draft.assistant = std::make_unique<Assistant>(assistant, *layers, target);
    draft.network = std::move(layers);
  }
  return draft;
}

}  // namespace

KvType kv_type_named(const std::string& name) {
  if (name == "f16") return KvType::kF16;
  if (name == "q8_0") return KvType::kQ8_0;
  throw std::invalid_argument("the KV type must be f16 or q8_0, and not " + name);
}

LoadedModel load_model(Device& device, const Value& spec, const LoadOptions& options) {
  LoadedModel loaded;
  auto decoder = std::make_unique<Decoder>(Field(spec, "model"));
  auto [draft_network, draft, assistant] = build_draft(options.draft, *decoder);
  loaded.draft = std::move(draft_network), loaded.assistant = std::move(assistant);
  if (options.tower) options.tower->validate(decoder->parts().width);
  const MemoryPlan memory(device, *decoder, draft, options);
  const KvPlan& plan = memory.kv;

  const int trained = decoder->trained_context(), wanted = options.max_context > 0 ? options.max_context : trained;
  const int least =
      options.max_context > 0 ? wanted : std::min(wanted, options.kv_bytes > 0 ? kPageTokens : kLeastContext);
  const size_t state = memory.state_bytes(), least_kv = plan.least_bytes(least) + state;
  if (options.kv_bytes > 0 && options.kv_bytes < least_kv) {
    throw std::runtime_error("a context of " + std::to_string(least) + " tokens needs " + format_bytes(least_kv) +
                             " of KV memory" +
                             (state > 0 ? ", with " + std::to_string(state) + " bytes for one recurrent state" : "") +
                             ", and --kv-memory is " + format_bytes(options.kv_bytes));
  }
  const size_t kv = std::max(options.kv_bytes, least_kv);
  const size_t needed = memory.bytes_without_kv(plan.longest_context(kv - state, wanted)) + kv,
               free = device.free_bytes();
  if (needed > free) {
    throw std::runtime_error("the model does not fit in memory on " + device.description() + ": it needs " +
                             format_bytes(needed) + " (" + format_bytes(memory.weight_bytes()) + " of weights, " +
                             format_bytes(kv) + " of KV" +
                             (memory.shared_snapshot_bytes() > 0
                                  ? ", " + format_bytes(memory.shared_snapshot_bytes()) + " for --snapshot-memory"
                                  : "") +
                             "), and " + format_bytes(free) + " is free");
  }

  loaded.chunk_tokens = memory.chunk_tokens, loaded.weight_bytes = memory.weights.in_file,
  loaded.tower_bytes = memory.tower_bytes;
  device.prepare_for(memory.needs);
  decoder->load(device, memory.limits);
  if (draft != nullptr) draft->load(device, memory.limits);
  if (options.tower) loaded.tower = std::make_unique<Tower>(device, *options.tower);
  size_t budget = options.kv_bytes > 0 ? options.kv_bytes : std::max(least_kv, memory.default_kv_bytes(wanted));
  StateCounts states{0, memory.snapshots};
  if (memory.states)
    states.running = running_states(*memory.states, budget, budget - plan.least_bytes(least), memory.limits.segments);
  loaded.state_bytes = state, loaded.kv_bytes = states.running * state;
  budget -= loaded.kv_bytes;
  const int context = plan.longest_context(budget, wanted);
  if (context < wanted) {
    loaded.notes.push_back("the context is cut from " + std::to_string(wanted) + " to " + std::to_string(context) +
                           " tokens: all of it would need " + format_bytes(plan.least_bytes(wanted)) + " of KV memory");
  } else if (context > trained) {
    loaded.notes.push_back("the model was trained for " + std::to_string(trained) +
                           " tokens, and may write poorly past them");
  }
  std::vector<PageGroup> groups = plan.divide(budget, context);
  for (int group = 0; group < plan.group_count(); group++)
    loaded.kv_bytes += plan.page_bytes(group) * groups[group].pages;
  loaded.planned_bytes = memory.bytes_without_kv(context) + loaded.kv_bytes;
  std::vector draft_groups{groups.front()};
  if (plan.has_draft_window()) draft_groups.push_back(groups.back()), groups.pop_back();
  decoder->attach(plan, groups, context, states);
  loaded.network = std::move(decoder);
  if (memory.draft_kv) draft->attach(*memory.draft_kv, draft_groups, context);
  if (loaded.assistant) draft->attach(plan, groups, context), loaded.assistant->attach(device);
  if (auto* features = dynamic_cast<FeatureDraft*>(loaded.draft.get())) features->attach(device);
  return loaded;
}

}  // namespace rekindle
