// What a kind of device runs, and how many bytes it takes for it. A model can be planned with this alone.
#pragma once
#include <set>
#include <span>
#include <string>

#include "device/delta_net.h"

namespace rekindle {

// Whether a device can run something.
struct Support {
  std::string lack{};  // why not, for the user

  explicit operator bool() const { return lack.empty(); }
};

// How a device wants its memory planned and its work cut. None of it changes a bit.
struct DeviceTraits {
  bool shares_host_memory;  // so the KV budget leaves room for everything else on the machine
  int chunk_tokens;         // of prompts, in one step
  int chunk_tokens_with_experts;
  int chunk_tokens_beside_streams;
  int tile_rows;      // a large step costs as much as the next multiple of this many rows
  int tower_patches;  // in one step of a vision tower
};

// What a model, with its draft and its tower, is about to ask of a device.
struct ModelNeeds {
  size_t matrix_bytes;  // of all matrices on the device and of the frames of experts, as `matrix_bytes` counts them
  int sampled_rows;
  int vocabulary;
  size_t page_bytes;  // of one page in every group of KV
  int step_pages;     // that the rows of one step fill

  // The rest is about the feed-forward weights that stay in host memory.
  size_t staging_bytes = 0;  // of the most that one operation reads
  int spilled_inputs = 0;    // the widest row that one reads
  int spilled_outputs = 0;   // and that one writes; with experts, the results of all that a row uses
  std::set<WeightType> spilled_types{};
};

struct PatchShape;

class DeviceProfile {
 public:
  DeviceProfile() = default;
  DeviceProfile(const DeviceProfile&) = delete;
  DeviceProfile& operator=(const DeviceProfile&) = delete;
  virtual ~DeviceProfile() = default;

  [[nodiscard]] virtual std::string description() const = 0;
  [[nodiscard]] virtual DeviceTraits traits() const = 0;
  // What it keeps for graphs and for its driver.
  [[nodiscard]] virtual size_t reserved_bytes() const { return 0; }

  // A load asks before it reads any weight. What is not supported must not be made.
  [[nodiscard]] virtual Support supports(const MatrixSource& /*matrix*/) const { return {}; }
  [[nodiscard]] virtual Support supports(const KvShape& shape) const = 0;
  [[nodiscard]] virtual Support supports(const DeltaShape& shape) const = 0;

  // What `load_matrix` converts a type to, with every value unchanged.
  [[nodiscard]] virtual WeightType stored_type(WeightType type) const { return type; }
  [[nodiscard]] size_t stored_bytes(const MatrixSource& source) const {
    return row_bytes(stored_type(source.type), source.columns) * source.rows;
  }

  [[nodiscard]] virtual size_t matrix_bytes(const MatrixSource& source) const { return stored_bytes(source); }
  [[nodiscard]] virtual size_t floats_bytes(int rows, int width) const { return sizeof(float) * rows * width; }
  // By default an upper bound: floats and bytes, padded to whole blocks and tiles.
  [[nodiscard]] virtual size_t operand_bytes(int rows, int width, std::span<const WeightType> /*readers*/) const {
    return 5 * (static_cast<size_t>(width) + 255) * (rows + traits().tile_rows);
  }
  // The rows of an ExpertSpace. Each expert may leave one tile nearly empty.
  [[nodiscard]] virtual int expert_slots(const Routing& routing, int rows) const {
    return routing.used * rows + traits().tile_rows * routing.experts;
  }
  [[nodiscard]] virtual size_t rope_bytes(const RopeSpec& /*spec*/, int /*positions*/) const { return 0; }
  [[nodiscard]] virtual size_t program_bytes(const BatchLimits& /*limits*/) const { return 0; }
  [[nodiscard]] virtual size_t scratch_bytes(const ModelNeeds& /*needs*/) const { return 0; }
  [[nodiscard]] virtual size_t patch_store_bytes(const PatchShape& shape) const = 0;
};

}  // namespace rekindle
