#include "model/load.h"

#include <algorithm>
#include <stdexcept>

#include "host/machine.h"
#include "model/dflash.h"
#include "model/memory_plan.h"

namespace rekindle {
namespace {

// A shorter context is of no use, so a model that leaves less does not fit.
constexpr int kLeastContext = 512;

}  // namespace

KvType kv_type_named(const std::string& name) {
  if (name == "f16") return KvType::kF16;
  if (name == "q8_0") return KvType::kQ8_0;
  throw std::invalid_argument("the KV type must be f16 or q8_0, and not " + name);
}

LoadedModel load_model(Device& device, const Value& spec, const LoadOptions& options) {
  LoadedModel loaded;
  auto decoder = std::make_unique<Decoder>(Field(spec, "model"));
  Decoder* draft = nullptr;
  Dflash* dflash = nullptr;
  if (options.draft.present()) {
    const Field draft_spec(options.draft, "draft"), dflash_spec = draft_spec["dflash"];
    auto layers = std::make_unique<Decoder>(draft_spec["network"], dflash_spec.present() ? decoder.get() : nullptr);
    draft = layers.get();
    if (dflash_spec.present()) {
      auto whole = std::make_unique<Dflash>(dflash_spec, std::move(layers), *decoder);
      dflash = whole.get(), loaded.draft = std::move(whole);
    } else {
      loaded.draft = std::move(layers);
    }
  }
  if (options.tower) options.tower->validate(decoder->parts().width);
  const MemoryPlan memory(device, *decoder, draft, options);
  const KvPlan& plan = memory.kv;

  const int trained = decoder->trained_context(), wanted = options.max_context > 0 ? options.max_context : trained;
  const int least =
      options.max_context > 0 ? wanted : std::min(wanted, options.kv_bytes > 0 ? kPageTokens : kLeastContext);
  const size_t least_kv = plan.least_bytes(least);
  if (options.kv_bytes > 0 && options.kv_bytes < least_kv) {
    throw std::runtime_error("a context of " + std::to_string(least) + " tokens needs " + format_bytes(least_kv) +
                             " of KV memory, and --kv-memory is " + format_bytes(options.kv_bytes));
  }
  const size_t kv = std::max(options.kv_bytes, least_kv);
  const size_t needed = memory.bytes_without_kv(plan.longest_context(kv, wanted)) + kv, free = device.free_bytes();
  if (needed > free) {
    throw std::runtime_error("the model does not fit in memory on " + device.description() + ": it needs " +
                             format_bytes(needed) + " (" + format_bytes(memory.weight_bytes()) + " of weights, " +
                             format_bytes(kv) + " of KV), and " + format_bytes(free) + " is free");
  }

  loaded.chunk_tokens = memory.chunk_tokens, loaded.weight_bytes = memory.weights.in_file,
  loaded.tower_bytes = memory.tower_bytes;
  device.prepare_for(memory.needs);
  decoder->load(device, memory.limits);
  if (draft != nullptr) draft->load(device, memory.limits);
  if (options.tower) loaded.tower = std::make_unique<Tower>(device, *options.tower);
  const size_t budget = options.kv_bytes > 0 ? options.kv_bytes : std::max(least_kv, memory.default_kv_bytes(wanted));
  const int context = plan.longest_context(budget, wanted);
  if (context < wanted) {
    loaded.notes.push_back("the context is cut from " + std::to_string(wanted) + " to " + std::to_string(context) +
                           " tokens: all of it would need " + format_bytes(plan.least_bytes(wanted)) + " of KV memory");
  } else if (context > trained) {
    loaded.notes.push_back("the model was trained for " + std::to_string(trained) +
                           " tokens, and may write poorly past them");
  }
  const std::vector<PageGroup> groups = plan.divide(budget, context);
  for (int group = 0; group < plan.group_count(); group++)
    loaded.kv_bytes += plan.page_bytes(group) * groups[group].pages;
  loaded.planned_bytes = memory.bytes_without_kv(context) + loaded.kv_bytes;
  decoder->attach_kv(plan, groups, context);
  loaded.network = std::move(decoder);
  if (draft != nullptr) draft->attach_kv(*memory.draft_kv, {groups.front()}, context);
  if (dflash != nullptr) dflash->attach(device);
  return loaded;
}

}  // namespace rekindle
