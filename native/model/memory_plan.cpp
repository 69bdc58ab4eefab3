#include "model/memory_plan.h"

#include <algorithm>

namespace rekindle {
namespace {

constexpr int kMaxSequences = 64;

// A tensor of one row is kept as floats.
bool is_matrix(const MatrixSource& tensor) { return tensor.rows > 1; }

// An upper bound for either kind of device.
size_t network_activation_bytes(const ModelSpec& spec, int rows, int tile_rows) {
  const size_t row = 4 * (spec.width() + spec.ffn_width() + static_cast<size_t>(spec.heads) * spec.head_size);
  // Each expert may leave one tile of rows nearly empty.
  const size_t slots = spec.routing ? spec.routing->used * rows + std::max(tile_rows, 16) * spec.experts() : 0;
  const size_t slot = 2 * spec.width() + 3 * spec.ffn_width();
  return sizeof(float) * (row * rows + slot * slots + static_cast<size_t>(spec.vocabulary()) * kMaxSequences);
}

size_t tower_bytes_of(Device& device, const std::optional<TowerSpec>& tower) {
  if (!tower) return 0;
  return Tower::scratch_bytes(device, *tower) + (device.traits().shares_host_memory ? Tower::row_budget(*tower) : 0);
}

// A draft keeps every position, even in layers that slide, so that it never makes a prefix colder.
std::optional<KvPlan> draft_kv_of(const LoadOptions& options, int step_rows) {
  if (!options.draft) return std::nullopt;
  ModelSpec spec = options.draft->network;
  for (LayerSpec& layer : spec.layers) layer.window = 0;
  return KvPlan(spec, step_rows, options.kv_type);
}

}  // namespace

MemoryPlan::MemoryPlan(Device& device, const ModelSpec& spec, const LoadOptions& options)
    : device_(device),
      spec_(spec),
      options_(options),
      matrix_bytes_(
          sum_over_tensors([&](const auto& tensor) { return is_matrix(tensor) ? device.matrix_bytes(tensor) : 0; })),
      file_bytes(sum_over_tensors(&MatrixSource::bytes)),
      weight_bytes(matrix_bytes_ + sum_over_tensors([](const auto& tensor) {
                     return is_matrix(tensor) ? 0 : sizeof(float) * tensor.columns;
                   })),
      tower_bytes(tower_bytes_of(device, options.tower)),
      chunk_tokens(options.chunk_tokens > 0 ? options.chunk_tokens : choose_chunk()),
      limits{chunk_tokens + kMaxSequences, kMaxSequences, kMaxSequences, 0, 0},
      draft_kv(draft_kv_of(options, limits.rows)),
      kv(spec, limits.rows, options.kv_type, draft_kv ? draft_kv->page_bytes(0) : 0),
      needs(count_needs()) {}

size_t MemoryPlan::sum_over_tensors(const std::function<size_t(const MatrixSource&)>& bytes_of) const {
  size_t bytes = 0;
  for (const std::vector<MatrixSource>& tensors :
       {spec_.tensors(), options_.draft ? options_.draft->tensors() : std::vector<MatrixSource>(),
        options_.tower ? options_.tower->tensors() : std::vector<MatrixSource>()}) {
    for (const MatrixSource& tensor : tensors) bytes += bytes_of(tensor);
  }
  return bytes;
}

// A longer chunk must not take more than an eighth of what the weights leave for the context.
int MemoryPlan::choose_chunk() const {
  const DeviceTraits traits = device_.traits();
  int chunk = spec_.routing ? traits.chunk_tokens_with_experts : traits.chunk_tokens;
  while (chunk > traits.chunk_tokens &&
         weight_bytes + 8 * activation_bytes(chunk + kMaxSequences) > device_.free_bytes())
    chunk /= 2;
  return chunk;
}

size_t MemoryPlan::activation_bytes(int rows) const {
  const int tile_rows = device_.traits().tile_rows;
  const size_t bytes = network_activation_bytes(spec_, rows, tile_rows);
  const std::optional<DraftSpec>& draft = options_.draft;
  if (!draft) return bytes;
  const size_t features = draft->dflash ? draft->dflash->context.columns : 0;
  return bytes + network_activation_bytes(draft->network, rows, tile_rows) + 3 * sizeof(float) * features * rows;
}

size_t MemoryPlan::program_bytes(int context) const {
  BatchLimits own = limits;
  own.context = context, own.page_groups = static_cast<int>(kv.shapes().size());
  const size_t bytes = device_.program_bytes(spec_.with_heads(own));
  if (!options_.draft) return bytes;
  // A DFlash draft has a second program, which only stores KV.
  own.page_groups = 1;
  return bytes + device_.program_bytes(options_.draft->network.with_heads(own)) + device_.program_bytes(own);
}

ModelNeeds MemoryPlan::count_needs() const {
  ModelNeeds counted{matrix_bytes_, limits.scored_rows, spec_.vocabulary(), 0, pages_for(limits.rows)};
  if (options_.draft) counted.vocabulary = std::max(counted.vocabulary, options_.draft->network.vocabulary());
  for (size_t group = 0; group < kv.shapes().size(); group++) counted.page_bytes += kv.page_bytes(group);
  return counted;
}

size_t MemoryPlan::bytes_without_kv(int context) const {
  return weight_bytes + tower_bytes + activation_bytes(limits.rows) + device_.scratch_bytes(needs) +
         program_bytes(context);
}

// Main memory is shared with the user's other programs, so the cache takes half of it, or more for one full context.
size_t MemoryPlan::default_kv_bytes(int wanted_context) const {
  const bool shared = device_.traits().shares_host_memory;
  const size_t now = device_.free_bytes();
  // Main memory that the tower has not touched yet still counts as free.
  const size_t to_come = program_bytes(kv.longest_context(now, wanted_context)) + (shared ? tower_bytes : 0);
  const size_t free = std::max(now, to_come) - to_come, most = free / 10 * 9;
  return shared ? std::clamp(kv.least_bytes(wanted_context), free / 2, most) : most;
}

}  // namespace rekindle
