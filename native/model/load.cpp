#include "model/load.h"

#include <algorithm>
#include <stdexcept>

#include "host/machine.h"
#include "model/dflash.h"

namespace rekindle {
namespace {

constexpr int kMaxSequences = 64;
// A shorter context is of no use, so a model that leaves less does not fit.
constexpr int kLeastContext = 512;

size_t activation_bytes(const ModelSpec& spec, const BatchLimits& limits) {
  const size_t row = 4 * (spec.width() + spec.ffn_width() + static_cast<size_t>(spec.heads) * spec.head_size);
  // A GPU gives each expert its rows in tiles of up to 16.
  const size_t slots = spec.routing ? spec.routing->used * limits.rows + 16 * spec.experts() : 0;
  const size_t slot = 2 * spec.width() + 3 * spec.ffn_width();
  return sizeof(float) *
         (row * limits.rows + slot * slots + static_cast<size_t>(spec.vocabulary()) * limits.scored_rows);
}

// Main memory is shared with the user's other programs, so the cache takes half of it, or more for one full context.
size_t default_budget(const Device& device, size_t one_context, size_t set_aside) {
  const bool shared = device.traits().shares_host_memory;
  // Main memory that is not touched yet still counts as free.
  const size_t untouched = shared ? set_aside : 0;
  const size_t free = std::max(device.free_bytes(), untouched) - untouched, most = free / 10 * 9;
  return shared ? std::clamp(one_context, free / 2, most) : most;
}

// A draft keeps every position, even in layers that slide, so that it never makes a prefix colder.
KvPlan single_group(ModelSpec spec, int step_rows, KvType type) {
  for (LayerSpec& layer : spec.layers) layer.window = 0;
  return {spec, step_rows, type};
}

size_t draft_activation_bytes(const DraftSpec& draft, const BatchLimits& limits) {
  const size_t features = draft.dflash ? draft.dflash->context.columns : 0;
  return activation_bytes(draft.network, limits) + 3 * sizeof(float) * features * limits.rows;
}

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
  LoadedModel loaded;
  loaded.weight_bytes = spec.weight_bytes() + (draft ? draft->weight_bytes() : 0);
  if (const std::optional<TowerSpec>& tower = options.tower) {
    tower->validate(spec.width());
    loaded.weight_bytes += tower->weight_bytes();
    loaded.tower_bytes =
        Tower::scratch_bytes(device, *tower) + (device.traits().shares_host_memory ? Tower::row_budget(*tower) : 0);
  }
  loaded.chunk_tokens = options.chunk_tokens > 0 ? options.chunk_tokens : device.traits().chunk_tokens;
  const BatchLimits limits{loaded.chunk_tokens + kMaxSequences, kMaxSequences, kMaxSequences, 0, 0};
  const std::optional<KvPlan> draft_plan =
      draft ? std::optional(single_group(draft->network, limits.rows, options.kv_type)) : std::nullopt;
  const KvPlan plan(spec, limits.rows, options.kv_type, draft ? draft_plan->page_bytes(0) : 0);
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
  const size_t activations = activation_bytes(spec, limits) + (draft ? draft_activation_bytes(*draft, limits) : 0);
  const size_t needed = loaded.weight_bytes + activations + loaded.tower_bytes + kv, free = device.free_bytes();
  if (needed > free) {
    throw std::runtime_error("the model does not fit in memory on " + device.description() + ": it needs " +
                             format_bytes(needed) + " (" + format_bytes(loaded.weight_bytes) + " of weights, " +
                             format_bytes(kv) + " of KV), and " + format_bytes(free) + " is free");
  }

  auto decoder = std::make_unique<Decoder>(device, spec, limits);
  auto dflash = draft && draft->dflash ? std::make_unique<Dflash>(device, *draft, *decoder) : nullptr;
  auto draft_model = draft && !dflash ? std::make_unique<Decoder>(device, draft->network, limits) : nullptr;
  if (options.tower) loaded.tower = std::make_unique<Tower>(device, *options.tower);
  const size_t budget = options.kv_bytes > 0
                            ? options.kv_bytes
                            : std::max(least_kv, default_budget(device, plan.least_bytes(wanted), loaded.tower_bytes));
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
