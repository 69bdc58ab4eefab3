// What a device holds for a model: weights, activations, KV pages and programs.
#pragma once
#include <compare>
#include <functional>
#include <span>
#include <vector>

#include "device/batch.h"
#include "device/weights/weight_type.h"

namespace rekindle {

// Memory on a device, in a layout that only that device knows. It must not outlive the device.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

// Weights. One matrix can serve both look-ups and products, for a head that is tied to the embedding.
class Matrix : public Resource {
 public:
  explicit Matrix(const MatrixSource& source) : type(source.type), rows(source.rows), columns(source.columns) {}
  const WeightType type;
  const int rows;
  const int columns;
};

// Rows of floats: activations, or a gain or bias in one row.
class Floats : public Resource {
 public:
  Floats(int rows, int width) : rows(rows), width(width) {}
  const int rows;
  const int width;

  // Whole rows, outside a program.
  virtual void write(int first_row, std::span<const float> values) = 0;
  virtual void read(int first_row, std::span<float> values) const = 0;
  // From other floats of this width on this device.
  virtual void copy_rows(int first_row, const Floats& from, int from_row, int count) = 0;
};

// The input of a matmul, in whatever form the device's kernels take it.
class Operand : public Resource {};

// Pair j of a rope turns by part j % 3 of a RopePosition. Only this many pairs take its height and its width, and the
// later ones take its time instead.
struct RopeSections {
  int height = 0;
  int width = 0;

  [[nodiscard]] constexpr int part_of(int pair) const {
    return pair / 3 < (pair % 3 == 1 ? height : width) ? pair % 3 : 0;
  }
  bool operator==(const RopeSections&) const = default;
};

struct RopeSpec {
  std::vector<double> frequencies;  // radians for each position, one for each pair; the rest of a head is not rotated
  float scale = 1;                  // of cosine and sine
  bool adjacent_pairs = false;      // (2j, 2j + 1), not (j, j + the number of pairs)
  RopeSections sections{};

  bool operator==(const RopeSpec&) const = default;
};
class Rope : public Resource {};

// With kQ8_0, each kKvBlock values of one position's key or value are bytes that share a half as their scale.
enum class KvType : uint8_t { kF16, kQ8_0 };
inline constexpr int kKvBlock = 32;

struct KvShape {
  int layers;
  int kv_heads;
  int head_size;
  KvType type = KvType::kF16;

  // The keys, or the values, of one head in one page.
  [[nodiscard]] size_t head_bytes() const {
    const size_t values = static_cast<size_t>(head_size) * kPageTokens;
    return type == KvType::kF16 ? 2 * values : values + 2 * values / kKvBlock;
  }
  [[nodiscard]] size_t page_bytes() const { return 2 * head_bytes() * layers * kv_heads; }
};

// The pages of one group of layers. A page that is used again may hold anything: it must not reach a result.
class KvStore : public Resource {
 public:
  // Outside a program.
  virtual void copy_page(PageId from, PageId to) = 0;
  // A whole page of `page_bytes`, in a layout that only this kind of device knows. Outside a program.
  [[nodiscard]] virtual size_t page_bytes() const = 0;
  // It takes the page as it is now, but may write `out` as late as `Device::finish_page_reads`.
  virtual void read_page(PageId page, std::byte* out) const = 0;
  virtual void write_page(PageId page, const std::byte* bytes) = 0;
};

// What a gated linear unit applies to its gate. GELU is the form with tanh, which equals
// x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x)).
enum class Activation : uint8_t { kSilu, kGelu };
inline constexpr float kGeluLinear = 1.5957691216F, kGeluCubic = 0.044715F * kGeluLinear;

// With a limit, the gate is cut off at it and `up` on both sides, and the result is
// gate * sigmoid(sharpness * gate) * (up + 1). With none it is silu(gate) * up.
struct SwigluClamp {
  float limit = 0;
  float sharpness = 1;

  auto operator<=>(const SwigluClamp&) const = default;
};

inline constexpr int kMaxExperts = 1024;
struct Routing {
  int experts;
  int used;                       // by each row: those with the highest scores, and on a tie the lowest indices
  bool softmax_over_all = false;  // and not over the chosen experts alone
  SwigluClamp clamp{};
  Activation activation = Activation::kSilu;  // only this one may have a clamp

  bool operator==(const Routing&) const = default;
};

// Both widths are multiples of 32, so that no expert starts inside a tile.
struct ExpertShape {
  Routing routing;
  int width;
  int expert_width;

  bool operator==(const ExpertShape&) const = default;
};

// Room for the rows of a batch, sorted by expert.
class ExpertSpace : public Resource {
 public:
  explicit ExpertSpace(const ExpertShape& shape) : shape(shape) {}
  const ExpertShape shape;
};

// The experts of one layer that are on the card for now, when all of them lie in host memory.
class ExpertCache : public Resource {};

// Runs operations on one batch after another. It may return before the device is done: reading and sampling wait.
class Program : public Resource {
 public:
  // Runs the operations that it was made with, which a GPU may replay as a graph and not call again.
  virtual void run(const Batch& batch) = 0;
  // Calls these in their place. They may differ from batch to batch, use a tower's, and write and read floats.
  virtual void run_once(const Batch& batch, const std::function<void()>& operations) = 0;
};

}  // namespace rekindle
