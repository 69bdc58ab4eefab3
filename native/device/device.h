// What a forward pass needs from a machine: coarse operations over a packed batch.
//
// Every back end keeps one promise. The bits of a row's result depend on that row and on the keys and values
// that it sees, and never on the other rows, the split into steps, the pages' ids or the number of threads.
#pragma once
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/batch.h"
#include "device/sampling.h"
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

// The input of a product, in whatever form the device's kernels take it.
class Operand : public Resource {};

struct RopeSpec {
  std::vector<double> frequencies;  // radians for each position, one for each pair of a head
  float scale = 1;                  // of cosine and sine
  bool adjacent_pairs = false;      // (2j, 2j + 1), not (j, j + head_size / 2)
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

// The rows that an operation works on. Results for the scored rows are packed, from row 0.
enum class RowSet : uint8_t { kAll, kScored };

// residual += delta, if there is one; output = residual / rms(residual) * gain.
// With kScored, it reads the batch's scored rows of both, and what it leaves in `residual` is undefined.
struct NormOp {
  Floats& residual;
  const Floats* delta;
  const Floats& gain;
  float epsilon;
  Operand& output;
  RowSet rows = RowSet::kAll;
};

struct Projection {
  const Matrix* matrix;
  const Floats* bias;  // may be null
};

// At most kMaxProjections matrices that share their input. Their results lie side by side and fill a row of `output`.
inline constexpr int kMaxProjections = 4;
struct MatmulOp {
  std::span<const Projection> parts;
  const Operand& input;
  Floats& output;
  RowSet rows = RowSet::kAll;
};

// Norms and rotates queries and keys, stores keys and values, then attends causally with scale 1 / sqrt(head_size).
struct AttentionOp {
  Floats& qkv;               // all query heads, then keys, then values; what is left in it is undefined
  int heads;                 // with none, it only stores, and leaves `output` alone
  const Floats* query_gain;  // of a norm over each head; may be null
  const Floats* key_gain;
  float epsilon;
  const Rope& rope;
  KvStore& store;
  int page_group;  // which of a segment's page tables
  int layer;       // within the store
  int window;      // a row sees this many positions, its own included; 0 for all
  Operand& output;
  bool whole_segments = false;  // a row also sees the later rows of its segment
  bool rotates = true;
  bool gated = false;             // a row of `qkv` ends in a gate for each result, whose sigmoid multiplies it
  const Floats* sinks = nullptr;  // for each head, a score that joins the softmax and has no value
};

// With a limit, the gate is cut off at it and `up` on both sides, and the result is
// gate * sigmoid(sharpness * gate) * (up + 1). With none it is silu(gate) * up.
struct SwigluClamp {
  float limit = 0;
  float sharpness = 1;
};

inline constexpr int kMaxExperts = 1024;
struct Routing {
  int experts;
  int used;                       // by each row: those with the highest scores, and on a tie the lowest indices
  bool softmax_over_all = false;  // and not over the chosen experts alone
  SwigluClamp clamp{};
};

// Both widths are multiples of 32, so that no expert starts inside a tile.
struct ExpertShape {
  Routing routing;
  int width;
  int expert_width;
};

// Room for the rows of a batch, sorted by expert.
class ExpertSpace : public Resource {
 public:
  explicit ExpertSpace(const ExpertShape& shape) : shape(shape) {}
  const ExpertShape shape;
};

// output = the sum over a row's experts, in order of index, of share * down(swiglu(gate(input), up(input))).
// Each matrix and each bias holds those of all experts, one after another.
struct ExpertsOp {
  const Floats& scores;
  const Operand& input;
  Projection gate, up, down;
  ExpertSpace& space;
  Floats& output;
};

// Columns of `output`, from `first_column` on, become residual + delta.
struct TapOp {
  const Floats& residual;
  const Floats& delta;
  Floats& output;
  int first_column;
};

// A fixed list of operations that runs on one batch after another, which lets a GPU replay it as a graph.
class Program : public Resource {
 public:
  // It may return before the device is done. Reading and sampling wait.
  virtual void run(const Batch& batch) = 0;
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
  size_t matrix_bytes;  // of all matrices, as `Device::matrix_bytes` counts them
  int sampled_rows;
  int vocabulary;
  size_t page_bytes;  // of one page in every group of KV
  int step_pages;     // that the rows of one step fill
};

class TowerOps;

// One thread drives a device. Every failure is an exception whose message names the cause.
class Device : public Resource {
 public:
  [[nodiscard]] virtual std::string description() const = 0;
  // Equal for devices that give the same bits. Saved KV is filed under it, so its text must not change.
  [[nodiscard]] virtual std::string arithmetic_id() const = 0;
  [[nodiscard]] virtual DeviceTraits traits() const = 0;
  // Without what the device keeps for graphs and for its driver.
  [[nodiscard]] virtual size_t free_bytes() const = 0;
  // How many inputs share one scale when they are rounded to 8 bits for this type. 0 if they are not.
  [[nodiscard]] virtual int rounding_block(WeightType type) const = 0;
  // What the largest of them becomes.
  [[nodiscard]] virtual int rounding_peak(WeightType /*type*/) const { return 127; }

  // For the memory plan. A program's bytes include those of a rope for its context.
  [[nodiscard]] virtual size_t matrix_bytes(const MatrixSource& source) const { return source.bytes(); }
  [[nodiscard]] virtual size_t program_bytes(const BatchLimits& /*limits*/) const { return 0; }
  [[nodiscard]] virtual size_t scratch_bytes(const ModelNeeds& /*needs*/) const { return 0; }
  // Before the weights. It allocates the scratch space, so that no step of the loaded model can run out of memory.
  virtual void prepare_for(const ModelNeeds& /*needs*/) {}

  // So far. A step that captures a graph takes longer than later ones of its shape.
  [[nodiscard]] virtual int64_t graph_captures() const { return 0; }
  // Lines for the log, about trouble that cost only speed.
  virtual std::vector<std::string> take_warnings() { return {}; }
  // Waits until every `KvStore::read_page` has written its bytes, but not for programs that were run since.
  virtual void finish_page_reads() {}

  virtual std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) = 0;
  virtual std::unique_ptr<Floats> make_floats(int rows, int width) = 0;
  // `readers` are the types of all matrices that it will be multiplied by.
  virtual std::unique_ptr<Operand> make_operand(int rows, int width, std::span<const WeightType> readers) = 0;
  virtual std::unique_ptr<Rope> make_rope(const RopeSpec& spec, int positions) = 0;
  virtual std::unique_ptr<KvStore> make_kv_store(const KvShape& shape, int pages) = 0;
  // The readers are the types of all gate and up matrices, and of all down matrices.
  virtual std::unique_ptr<ExpertSpace> make_expert_space(const ExpertShape& shape, int rows,
                                                         std::span<const WeightType> input_readers,
                                                         std::span<const WeightType> gated_readers) = 0;
  // `operations` makes the same calls of those below whatever the batch, and nothing else. It need not be called
  // for every run. Operations on kScored rows do nothing when there are none.
  virtual std::unique_ptr<Program> make_program(const BatchLimits& limits, std::function<void()> operations) = 0;

  virtual void embed(const Matrix& embedding, Floats& output) = 0;
  virtual void norm(const NormOp& op) = 0;
  virtual void matmul(const MatmulOp& op) = 0;
  virtual void attention(const AttentionOp& op) = 0;
  // output = silu(first half of a row) * second half.
  virtual void swiglu(const Floats& gate_up, Operand& output) = 0;
  virtual void tap(const TapOp& op) = 0;
  // values = values / rms(values) * gain, in each row.
  virtual void normalize(Floats& values, const Floats& gain, float epsilon) = 0;
  // `normalize` on `delta`, which is that of `op`, and then `op`: with their bits, but `delta` is left undefined.
  virtual void normalize_and_norm(Floats& delta, const Floats& gain, float epsilon, const NormOp& op) {
    normalize(delta, gain, epsilon);
    norm(op);
  }
  virtual void experts(const ExpertsOp& op) = 0;
  // logits = cap * tanh(scale * logits / cap), in the scored rows. A cap of 0 leaves only the scale.
  virtual void cap_logits(Floats& logits, float scale, float cap) = 0;

  // Only a batch whose rows are all scored is ever replayed. For any other, `operations` may make calls of these, and
  // write and read floats, as it likes.
  virtual TowerOps& tower_ops() = 0;

  // Request i is for row i, and leaves the logits as they are.
  virtual std::vector<Sample> sample(const Floats& logits, std::span<const SampleRequest> requests) = 0;
};

}  // namespace rekindle
