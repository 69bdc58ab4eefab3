// What the CUDA back end runs, and what it allocates. It needs no CUDA header and no card.
#pragma once
#include "device/cuda/card.h"
#include "device/cuda/kernels/sizes.h"
#include "device/profile.h"

namespace rekindle::cuda {

// Of all graphs of a device.
inline constexpr size_t kGraphBytes = size_t{384} << 20;
// A larger step takes longer than its launches do. A segment of up to this many rows is split whatever the chip.
inline constexpr int kMaxGraphRows = 64;
// Each row of the sampler's launch needs scratch space of twice its logits.
inline constexpr int kSampledRowsPerLaunch = 32;

// What the planner assumes of a card that is known only by its size.
Card any_card();

// The resources allocate by these.
size_t tiled_bytes(const MatrixSource& source);
size_t aligned_in_arena(size_t bytes);
size_t form_bytes(InputForm form, int rows, int width);
int count_slots(const Routing& routing, int rows, const CudaSwitches& switches);
// A rope's table leaves out the last pairs if they never turn.
int count_turning_pairs(const RopeSpec& spec);
size_t step_table_bytes(const BatchLimits& limits);
size_t query_bytes(const BatchLimits& limits);
// The partial results that split segments share, for each head.
int split_budget(int multiprocessors);
size_t all_partial_bytes(const BatchLimits& limits, int multiprocessors);
size_t sampled_values(int rows, int width);
size_t sample_request_bytes(int width);
// Room for what one step evicts. When more pages leave at once, the engine waits for the earlier ones.
size_t page_transfer_bytes(size_t page_bytes, int step_pages);

struct PatchBytes {
  explicit PatchBytes(const PatchShape& shape);

  KvShape page_shape;
  size_t pages, queries, partials;
};

class CardProfile : public virtual DeviceProfile {
 public:
  CardProfile(Card card, bool graphs) : card_(std::move(card)), has_graphs_(graphs) {}

  [[nodiscard]] const Card& card() const { return card_; }

  [[nodiscard]] std::string description() const override { return "cuda: " + card_.description; }
  [[nodiscard]] DeviceTraits traits() const override;
  [[nodiscard]] size_t reserved_bytes() const override;

  [[nodiscard]] Support supports(const MatrixSource& matrix) const override;
  [[nodiscard]] Support supports(const KvShape& shape) const override { return supports_heads(shape); }
  [[nodiscard]] Support supports(const DeltaShape& shape) const override { return supports_delta_net(shape); }
  static Support supports_heads(const KvShape& shape);
  static Support supports_delta_net(const DeltaShape& shape);

  [[nodiscard]] WeightType stored_type(WeightType type) const override { return stored_with_grids(type); }
  [[nodiscard]] size_t matrix_bytes(const MatrixSource& source) const override { return tiled_bytes(source); }
  [[nodiscard]] size_t floats_bytes(int rows, int width) const override;
  [[nodiscard]] size_t operand_bytes(int rows, int width, std::span<const WeightType> readers) const override;
  [[nodiscard]] int expert_slots(const Routing& routing, int rows) const override {
    return count_slots(routing, rows, card_.switches);
  }
  [[nodiscard]] size_t rope_bytes(const RopeSpec& spec, int positions) const override;
  [[nodiscard]] size_t program_bytes(const BatchLimits& limits) const override;
  [[nodiscard]] size_t scratch_bytes(const ModelNeeds& needs) const override;
  [[nodiscard]] size_t patch_store_bytes(const PatchShape& shape) const override;

 private:
  Card card_;
  bool has_graphs_;
};

}  // namespace rekindle::cuda
