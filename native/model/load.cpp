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

// A store of one page lets the device refuse a shape before the weights are read.
void check_pages(Device& device, const KvShape& shape, const std::string& owner) {
  if (shape.type == KvType::kQ8_0 && shape.head_size % kKvBlock != 0) {
    throw std::invalid_argument("q8_0 KV needs a head size that is a multiple of " + std::to_string(kKvBlock) +
                                ", and this " + owner + "'s is " + std::to_string(shape.head_size) +
                                ": pass --kv-type f16");
  }
  device.make_kv_store(shape, 1);
}

}  // namespace

KvType kv_type_named(const std::string& name) {
  if (name == "f16") return KvType::kF16;
  if (name == "q8_0") return KvType::kQ8_0;
  throw std::invalid_argument("the KV type must be f16 or q8_0, and not " + name);
}

LoadedModel load_model(Device& device, const ModelSpec& spec, const LoadOptions& options) {
  spec.validate();
  const std::optional<DraftSpec>& draft = options.draft;
  if (draft) draft->validate(spec);
  if (options.tower) options.tower->validate(spec.width());
  const MemoryPlan memory(device, spec, options);
  const KvPlan& plan = memory.kv;
  const std::optional<KvPlan>& draft_plan = memory.draft_kv;
  check_pages(device, plan.shapes()[0], "model");
  if (draft) check_pages(device, draft_plan->shapes()[0], "draft");

  const int wanted = options.max_context > 0 ? options.max_context : spec.trained_context;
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
                             format_bytes(needed) + " (" + format_bytes(memory.weight_bytes) + " of weights, " +
                             format_bytes(kv) + " of KV), and " + format_bytes(free) + " is free");
  }

  LoadedModel loaded{
      .chunk_tokens = memory.chunk_tokens, .weight_bytes = memory.file_bytes, .tower_bytes = memory.tower_bytes};
  device.prepare_for(memory.needs);
  auto decoder = std::make_unique<Decoder>(device, spec, memory.limits);
  auto dflash = draft && draft->dflash ? std::make_unique<Dflash>(device, *draft, *decoder) : nullptr;
  auto draft_model = draft && !dflash ? std::make_unique<Decoder>(device, draft->network, memory.limits) : nullptr;
  if (options.tower) loaded.tower = std::make_unique<Tower>(device, *options.tower);
  const size_t budget = options.kv_bytes > 0 ? options.kv_bytes : std::max(least_kv, memory.default_kv_bytes(wanted));
  const int context = plan.longest_context(budget, wanted);
  if (context < wanted) {
    loaded.notes.push_back("the context is cut from " + std::to_string(wanted) + " to " + std::to_string(context) +
                           " tokens: all of it would need " + format_bytes(plan.least_bytes(wanted)) + " of KV memory");
  } else if (context > spec.trained_context) {
    loaded.notes.push_back("the model was trained for " + std::to_string(spec.trained_context) +
                           " tokens, and may write poorly past them");
  }
  const std::vector<PageGroup> groups = plan.divide(budget, context);
  for (size_t group = 0; group < groups.size(); group++)
    loaded.kv_bytes += plan.page_bytes(group) * groups[group].pages;
  loaded.planned_bytes = memory.bytes_without_kv(context) + loaded.kv_bytes;
  decoder->attach_kv(plan, groups, context);
  loaded.network = std::move(decoder);
  if (dflash) {
    dflash->attach_kv(*draft_plan, groups[0].pages, context);
    loaded.draft = std::move(dflash);
  } else if (draft_model) {
    draft_model->attach_kv(*draft_plan, {groups[0]}, context);
    loaded.draft = std::move(draft_model);
  }
  return loaded;
}

}  // namespace rekindle
