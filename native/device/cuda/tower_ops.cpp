#include "device/cuda/tower_ops.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/rows.h"
#include "device/cuda/kernels/tower.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {
namespace {

float* first_of(const Floats& floats, RowRange rows, int width) {
  require(rows.first >= 0 && rows.count > 0 && rows.first + rows.count <= floats.rows && floats.width == width,
          "a tower's floats have the wrong shape");
  return static_cast<const CudaFloats&>(floats).row(rows.first);
}

OperandView output_of(const Operand& operand, int rows, int width) {
  const auto& own = static_cast<const CudaOperand&>(operand);
  require(own.rows >= rows && own.width == width, "a tower's operand has the wrong shape");
  return own.view();
}

struct CudaPatchStore final : PatchStore {
  CudaPatchStore(const Stream& stream, const PatchShape& shape)
      : shape(shape),
        pages(PatchBytes(shape).pages),
        table(sizeof(int) * pages_for(shape.patches)),
        segment(sizeof(StepSegment)),
        queries(PatchBytes(shape).queries),
        partials(PatchBytes(shape).partials) {
    stream.zero(pages.as(), PatchBytes(shape).page_shape.page_bytes());
    std::vector<int> ids(pages_for(shape.patches));
    std::iota(ids.begin(), ids.end(), kZeroPage + 1);
    stream.upload(table.as(), ids.data(), table.size());
    stream.wait();
  }

  [[nodiscard]] PatchArgs args(const Floats& input, const PatchRotation& rotation, RowRange slots) const {
    require(slots.first >= 0 && slots.first + slots.count <= shape.patches && slots.count <= shape.rows,
            "patches lie outside their store");
    const Floats* angles = rotation.angles;
    return {
        .rows = first_of(input, {0, slots.count}, shape.heads * shape.head_size),
        .angles = angles != nullptr ? first_of(*angles, {rotation.first_row, slots.count}, shape.head_size) : nullptr,
        .pair_distance = rotation.pair_distance,
        .heads = shape.heads,
        .head_size = shape.head_size,
        .padded_size = PatchBytes(shape).page_shape.head_size,
        .position = slots.first,
        .pages = pages.as(),
        .queries = queries.as<uint16_t>(),
        .segment = segment.as<StepSegment>(),
        .partials = partials.as()};
  }

  const PatchShape shape;
  DeviceMemory pages, table, segment, queries, partials;
};

class CudaTowerOps final : public TowerOps {
 public:
  CudaTowerOps(const Stream& stream, const Card& card) : stream_(stream), card_(card) {}

  std::unique_ptr<PatchStore> make_store(const PatchShape& shape) override {
    require(shape.head_size % 8 == 0 && shape.head_size <= 128, "a tower's head size is not a multiple of 8 up to 128");
    stream_.select();
    return std::make_unique<CudaPatchStore>(stream_, shape);
  }

  void add(const Floats& delta, Floats& stream, RowRange rows) override {
    const int width = stream.width;
    float* sums = first_of(stream, rows, width);
    launch_copy_rows(stream_, {sums, first_of(delta, {0, rows.count}, width), sums, width, width}, rows.count);
  }

  void layer_norm(const LayerNormOp& op) override {
    const int width = op.gain.width, pieces = op.stream.width / width;
    require(pieces * width == op.stream.width && (pieces == 1 || op.output == nullptr), "a gain does not fit its rows");
    const OperandView output = op.output != nullptr ? output_of(*op.output, op.rows.count, width) : OperandView{};
    launch_layer_norm(stream_,
                      {first_of(op.stream, op.rows, op.stream.width), first_of(op.gain, {0, 1}, width),
                       optional_rows_of(op.bias, 1, width), width, op.epsilon, output, op.bounds},
                      op.rows.count * pieces);
  }

  void activate(const ActivateOp& op) override {
    const int width = op.input.width, rows = op.rows;
    launch_activate(stream_,
                    {first_of(op.input, {0, rows}, width), width, op.activation, output_of(op.output, rows, width),
                     optional_rows_of(op.factors, rows, width), op.bounds},
                    rows);
  }

  void clamp(Floats& values, int rows, Bounds bounds) override {
    launch_clamp(stream_, {first_of(values, {0, rows}, values.width), rows * values.width, bounds});
  }

  void store(const StorePatchesOp& op) override {
    PatchArgs args = static_cast<const CudaPatchStore&>(op.store).args(op.keys, op.rotation, op.slots);
    args.values = first_of(op.values, {0, op.slots.count}, op.keys.width);
    launch_store_patches(stream_, args, op.slots.count);
  }

  // The queries pass for a whole segment that ends at the last slot, so each of them sees every slot.
  void attend(const AttendPatchesOp& op) override {
    const auto& store = static_cast<const CudaPatchStore&>(op.store);
    PatchArgs args = store.args(op.queries, op.rotation, {op.slots - op.rows, op.rows});
    args.output = output_of(op.output, op.rows, op.queries.width), args.bounds = op.bounds;
    launch_place_queries(stream_, args, op.rows);
    AttentionArgs attention{{.tables = store.table.as<int>(),
                             .pages = args.pages,
                             .queries = args.queries,
                             .page_groups = 1,
                             .heads = args.heads,
                             .kv_heads = args.heads,
                             .head_size = args.padded_size}};
    attention.partials = store.partials.as();
    attention.score_scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(args.padded_size));
    attention.window = std::numeric_limits<int>::max(), attention.whole_segments = true;
    launch_attend(stream_, attention, {args.segment, 1, op.rows, 1, true}, card_);
    launch_finish_patches(stream_, args, op.rows);
  }

 private:
  const Stream& stream_;
  const Card& card_;
};

}  // namespace

std::unique_ptr<TowerOps> make_tower_ops(const Stream& stream, const Card& card) {
  return std::make_unique<CudaTowerOps>(stream, card);
}

}  // namespace rekindle::cuda
