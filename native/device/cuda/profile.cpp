#include "device/cuda/profile.h"

#include <algorithm>
#include <bit>

#include "device/cuda/kernels/step.h"
#include "device/sampling.h"
#include "device/tower_ops.h"

namespace rekindle::cuda {
namespace {

// For what no plan lists: the driver's own needs, and small allocations.
constexpr size_t kDriverBytes = size_t{128} << 20;

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The driver gives a large allocation whole pages of 2 MiB.
size_t allocated(size_t bytes) { return bytes < size_t{1} << 20 ? bytes : round_up(bytes, size_t{2} << 20); }

}  // namespace

Card any_card() {
  return {.description = "a described card", .multiprocessors = 128, .switches = CudaSwitches::from_environment()};
}

// A matrix starts on a line of the cache.
size_t aligned_in_arena(size_t bytes) { return round_up(bytes, 128); }

size_t tiled_bytes(const MatrixSource& source) {
  return aligned_in_arena(ceil_div(source.rows, kTileRows) *
                          strip_bytes(stored_with_grids(source.type), source.columns));
}

size_t form_bytes(InputForm form, int rows, int width) {
  return input_bytes(form, ceil_div(rows, kOperandTokens) * kOperandTokens, width);
}

int count_slots(const Routing& routing, int rows, const CudaSwitches& switches) {
  const int size = slots_per_tile(routing, rows, switches);
  return slot_tile_count(routing, rows, size) * size;
}

int count_turning_pairs(const RopeSpec& spec) {
  int pairs = static_cast<int>(spec.frequencies.size());
  while (spec.scale == 1 && pairs > 1 && spec.frequencies[pairs - 1] == 0) pairs--;
  return pairs;
}

size_t step_table_bytes(const BatchLimits& limits) {
  const size_t segment = sizeof(StepSegment) + sizeof(int) * limits.page_groups * pages_for(limits.context);
  return sizeof(StepRow) * limits.rows + sizeof(int) * limits.scored_rows + segment * limits.segments;
}

size_t query_bytes(const BatchLimits& limits) {
  return sizeof(uint16_t) * limits.rows * limits.heads * limits.head_size;
}

// A full round then has as many waves of blocks as there are heads, and any step of a graph has room for two chunks a
// round.
int split_budget(int multiprocessors) { return std::max(kBlockQueries * multiprocessors, 2 * kMaxGraphRows); }

// Each row has one more than its share of the budget: for the result of a walk, or for what a round carries over.
size_t all_partial_bytes(const BatchLimits& limits, int multiprocessors) {
  const int64_t all_chunks = int64_t{limits.rows} * ceil_div(limits.context, kChunk);
  const int64_t parts = limits.rows + std::min<int64_t>(split_budget(multiprocessors), all_chunks);
  return partial_bytes(limits.head_size) * parts * limits.heads;
}

size_t sampled_values(int rows, int width) {
  return static_cast<size_t>(std::min(rows, kSampledRowsPerLaunch)) * width;
}

// A launch's rows with their masks, and as many adjustments as one row can have.
size_t sample_request_bytes(int width) {
  return kSampledRowsPerLaunch * (kSampleRowBytes + sizeof(uint32_t) * ceil_div(width, 32)) +
         sizeof(LogitAdjustment) * width;
}

size_t page_transfer_bytes(size_t page_bytes, int step_pages) {
  constexpr size_t kMostBytes = size_t{256} << 20;
  return page_bytes == 0 ? 0 : page_bytes * std::clamp<size_t>(kMostBytes / page_bytes, 1, step_pages);
}

// Heads are padded with zeros to a size that attention has a kernel for. The first page holds zeros.
PatchBytes::PatchBytes(const PatchShape& shape)
    : page_shape{1, shape.heads, shape.head_size <= 64 ? 64 : 128},
      pages(page_shape.page_bytes() * (pages_for(shape.patches) + 1)),
      queries(sizeof(uint16_t) * shape.rows * shape.heads * page_shape.head_size),
      partials(partial_bytes(page_shape.head_size) * shape.rows * shape.heads) {}

// A chunk reads nearly all experts however long it is, so with experts a longer one pays.
DeviceTraits CardProfile::traits() const {
  return {.shares_host_memory = card_.integrated,
          .chunk_tokens = 512,
          .chunk_tokens_with_experts = 2048,
          .chunk_tokens_beside_streams = 256,
          .tile_rows = kOperandTokens,
          .tower_patches = 2048};
}

size_t CardProfile::reserved_bytes() const { return kDriverBytes + (has_graphs_ ? kGraphBytes : 0); }

Support CardProfile::supports(const MatrixSource& matrix) const {
  if (matrix.columns % 32 == 0) return {};
  return {"the CUDA back end needs rows of a multiple of 32 values, and these have " + std::to_string(matrix.columns) +
          ": pass --device cpu"};
}

Support CardProfile::supports_heads(const KvShape& shape) {
  if (std::ranges::count(kHeadSizes, shape.head_size) > 0) return {};
  const bool suits_cpu = shape.head_size % 16 == 0 && shape.head_size <= 512;
  return {"the CUDA back end runs heads of size 64, 128, 256 and 512, and these are of size " +
          std::to_string(shape.head_size) + (suits_cpu ? ": pass --device cpu" : "")};
}

Support CardProfile::supports_delta_net(const DeltaShape& shape) {
  const auto values = static_cast<unsigned>(shape.value_size);
  if (shape.key_size % 16 == 0 && shape.key_size <= kMaxKeySize && std::has_single_bit(values) && values >= 16 &&
      values <= kBlock) {
    return {};
  }
  return {
      "the CUDA back end runs keys of a multiple of 16 up to 128, and values of a power of two from 16 to 256, "
      "and these have " +
      std::to_string(shape.key_size) + " and " + std::to_string(values) + ": pass --device cpu"};
}

size_t CardProfile::floats_bytes(int rows, int width) const { return allocated(sizeof(float) * rows * width); }

size_t CardProfile::operand_bytes(int rows, int width, std::span<const WeightType> readers) const {
  size_t bytes = 0;
  for (const InputForm form : {InputForm::kCoarse, InputForm::kFine, InputForm::kHalf}) {
    if (std::ranges::count(readers, form, input_form) > 0) bytes += allocated(form_bytes(form, rows, width));
  }
  return bytes;
}

size_t CardProfile::rope_bytes(const RopeSpec& spec, int positions) const {
  return floats_bytes(positions, 2 * count_turning_pairs(spec));
}

size_t CardProfile::program_bytes(const BatchLimits& limits) const {
  return allocated(step_table_bytes(limits)) + allocated(query_bytes(limits)) +
         allocated(all_partial_bytes(limits, card_.multiprocessors));
}

// Every store of KV has one more page, of zeros.
size_t CardProfile::scratch_bytes(const ModelNeeds& needs) const {
  static_assert(sizeof(Token) == sizeof(float));
  const size_t sampler = 2 * allocated(sizeof(float) * sampled_values(needs.sampled_rows, needs.vocabulary)) +
                         allocated(sample_request_bytes(needs.vocabulary)) + kSampleResultBytes * needs.sampled_rows;
  return sampler + allocated(page_transfer_bytes(needs.page_bytes, needs.step_pages)) + needs.page_bytes;
}

size_t CardProfile::patch_store_bytes(const PatchShape& shape) const {
  const PatchBytes bytes(shape);
  return allocated(bytes.pages) + allocated(bytes.queries) + allocated(bytes.partials);
}

}  // namespace rekindle::cuda
