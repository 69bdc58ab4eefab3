#include "device/cuda/cuda_device.h"

#include <algorithm>

#include "device/cuda/attention.h"
#include "device/cuda/experts.h"
#include "device/cuda/host_access.h"
#include "device/cuda/kernels/rows.h"
#include "device/cuda/kv_store.h"
#include "device/cuda/matmuls.h"
#include "device/cuda/matrix.h"
#include "device/cuda/program.h"
#include "device/cuda/resources.h"
#include "device/cuda/sampler.h"
#include "device/cuda/spill_check.h"
#include "device/cuda/state_store.h"
#include "device/cuda/tower_ops.h"
#include "host/machine.h"

namespace rekindle::cuda {
namespace {

class CudaDevice final : public Device, public CardProfile {
 public:
  CudaDevice(Card own, const CudaOptions& options)
      : CardProfile(std::move(own), options.graphs),
        options_(options),
        stream_(card().switches.overlap, card().index),
        pool_(std::max(options.threads, 1)),
        uploader_(stream_, pool_),
        sampler_(stream_),
        transfers_(stream_, card().switches.async_save),
        graphs_(options.graphs ? std::make_unique<GraphCache>(stream_, card().driver_version) : nullptr) {}

  [[nodiscard]] std::string arithmetic_id() const override { return description(); }
  // On an integrated card the driver counts the page cache as used, although that gives way.
  [[nodiscard]] size_t free_bytes() const override {
    stream_.select();
    const size_t free = std::min(card().integrated ? available_memory() : free_device_bytes(), options_.most_bytes);
    return std::max(free, reserved_bytes()) - reserved_bytes();
  }
  [[nodiscard]] int rounding_block(WeightType type) const override {
    return is_float(type) ? 0 : info(stored_type(type)).block_values;
  }

  void prepare_for(const ModelNeeds& needs) override {
    const bool has_twin = needs.staging_bytes > 0 && check_spill(needs.spilled_types);
    uploader_.open_arena(needs.matrix_bytes);
    if (needs.sampled_rows > 0) sampler_.reserve_for(needs.sampled_rows, needs.vocabulary);
    transfers_.reserve_for(needs.page_bytes, needs.step_pages);
    stream_.select();
    host_.set_spill(
        needs.staging_bytes == 0
            ? nullptr
            : std::make_unique<Spill>(stream_, card(), needs, has_twin ? twin_threads() : 0, options_.fetched_share));
  }
  HostAccess* host_access() override { return &host_; }

  [[nodiscard]] int64_t graph_captures() const override { return graphs_ ? graphs_->captures() : 0; }
  std::vector<std::string> take_warnings() override {
    if (graphs_) std::ranges::move(graphs_->take_warnings(), std::back_inserter(warnings_));
    return std::exchange(warnings_, {});
  }
  void finish_page_reads() override { transfers_.finish_downloads(); }

  std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) override {
    std::unique_ptr<Matrix> matrix = uploader_.load(converted(source, stored_type(source.type)));
    // The file's pages would be a second copy in the same memory.
    if (card().integrated && source.drop_cache) source.drop_cache();
    return matrix;
  }
  std::unique_ptr<Floats> make_floats(int rows, int width) override { return make<CudaFloats>(rows, width); }
  std::unique_ptr<Operand> make_operand(int rows, int width, std::span<const WeightType> readers) override {
    return make<CudaOperand>(rows, width, readers);
  }
  std::unique_ptr<Rope> make_rope(const RopeSpec& spec, int positions) override {
    return make<CudaRope>(pool_, spec, positions);
  }
  std::unique_ptr<KvStore> make_kv_store(const KvShape& shape, int pages) override {
    return make<CudaKvStore>(transfers_, shape, pages);
  }
  std::unique_ptr<StateStore> make_state_store(const StateShape& shape, StateCounts counts) override {
    return make<CudaStateStore>(shape, counts, 0, shape.layers, nullptr);
  }
  std::unique_ptr<ExpertSpace> make_expert_space(const ExpertShape& shape, int rows,
                                                 std::span<const WeightType> input_readers,
                                                 std::span<const WeightType> gated_readers) override {
    return make<CudaExperts>(card().switches, shape, rows, input_readers, gated_readers);
  }
  std::unique_ptr<Program> make_program(const BatchLimits& limits, std::function<void()> operations) override {
    return make<CudaProgram>(running_, limits, card(), graphs_.get(), std::move(operations));
  }

  void embed(const Matrix& embedding, float scale, Floats& output) override {
    const int rows = count(RowSet::kAll), width = embedding.columns;
    program().limit_tokens(embedding.rows);
    launch_embed(stream_,
                 {tiles_of(embedding), embedding.type, width, step().rows, rows_of(output, rows, width), scale}, rows);
  }

  void norm(const NormOp& op) override { run_norm(op, nullptr, 0); }

  void normalize_and_norm(Floats& delta, const Floats& gain, float epsilon, const NormOp& op) override {
    require(op.delta == &delta, "a norm has another delta than the one that is normed for it");
    run_norm(op, &gain, epsilon);
  }

  void matmul(const MatmulOp& op) override {
    const int rows = count(op.rows);
    if (rows == 0) return;
    if (!op.parts.empty() && is_on_host(*op.parts.front().matrix))
      return host_.spill().multiply(op.parts, op.input, op.output, rows);
    multiply(stream_, card().switches, op.parts, op.input, op.output, {rows});
  }

  void store_kv(const StoreKvOp& op) override { cuda::store_kv(stream_, program(), op); }
  void attend(const AttendOp& op) override { cuda::attend(stream_, card(), program(), op); }
  void delta_net(const DeltaNetOp& op) override { static_cast<const CudaStateStore&>(op.store).run(op, program()); }

  void join(const Floats& left, const Floats& right, Operand& output) override {
    const int rows = count(RowSet::kAll);
    require(left.width % 8 == 0, "a width is not a multiple of 8");
    launch_join(stream_,
                {rows_of(left, rows, left.width), rows_of(right, rows, right.width), left.width, right.width,
                 view_of(output, rows, left.width + right.width)},
                rows);
  }

  void glu(const Floats& gate_up, Activation activation, Operand& output) override {
    const int rows = count(RowSet::kAll), width = gate_up.width / 2;
    launch_glu(stream_, {rows_of(gate_up, rows, 2 * width), width, view_of(output, rows, width), activation}, rows);
  }

  void gate_layer_input(const LayerInputOp& op) override {
    const int rows = count(RowSet::kAll), width = op.gate.width, stride = op.projected.width;
    require(op.first_column >= 0 && op.first_column + width <= stride && op.first_column % 8 == 0 && stride % 8 == 0,
            "a layer's input lies outside those of all layers");
    launch_layer_input(stream_,
                       {rows_of(op.gate, rows, width), rows_of(op.projected, rows, stride) + op.first_column,
                        rows_of(op.embedded, rows, stride) + op.first_column, rows_of(op.gain, 1, width), width, stride,
                        op.epsilon, op.scale, view_of(op.output, rows, width)},
                       rows);
  }

  void convolve(const ConvolveOp& op) override {
    const int rows = count(RowSet::kAll), width = op.input.width, groups = width / op.group_size;
    const int end_tap = op.first_tap + op.taps;
    require(width % op.group_size == 0 && end_tap * width <= op.base.width && end_tap * groups <= op.dynamic.width,
            "a convolution's taps lie outside its weights");
    launch_convolve(stream_,
                    {rows_of(op.input, rows, width), rows_of(op.base, 1, op.base.width) + op.first_tap * width,
                     rows_of(op.dynamic, rows, op.dynamic.width) + op.first_tap * groups,
                     rows_of(op.output, rows, width), step().rows, width, op.dynamic.width, op.taps, op.group_size},
                    rows);
  }

  void add(const AddOp& op) override {
    const int rows = count(RowSet::kAll), width = op.total.width;
    float* total = rows_of(op.total, rows, width);
    launch_copy_rows(
        stream_, {total, rows_of(op.values, rows, width), total, width, width, 1, optional_rows_of(op.gates, rows, 1)},
        rows);
  }

  void tap(const TapOp& op) override {
    const int rows = count(RowSet::kAll), width = op.residual.width;
    require(op.first_column >= 0 && op.first_column + width <= op.output.width, "a tap lies outside its output");
    launch_copy_rows(stream_,
                     {rows_of(op.residual, rows, width), rows_of(op.delta, rows, width),
                      rows_of(op.output, rows, op.output.width) + op.first_column, width, op.output.width,
                      op.delta_scale, nullptr, op.sum_scale},
                     rows);
  }

  void normalize(Floats& values, const Floats& gain, float epsilon) override {
    const int rows = count(RowSet::kAll), width = values.width;
    require(width % 8 == 0, "a width is not a multiple of 8");
    const NormArgs args{.residual = rows_of(values, rows, width),
                        .gain = rows_of(gain, 1, width),
                        .width = width,
                        .epsilon = epsilon,
                        .output = {.blocks = ceil_div(width, kBlock)}};
    launch_norm(stream_, args, rows);
  }

  void experts(const ExpertsOp& op) override { static_cast<CudaExperts&>(op.space).run(op, step()); }

  void cap_logits(Floats& logits, float scale, float cap) override {
    const int rows = count(RowSet::kScored);
    if (rows > 0) launch_cap_logits(stream_, {rows_of(logits, rows, logits.width), rows * logits.width, scale, cap});
  }

  TowerOps& tower_ops() override { return *tower_ops_; }

  std::vector<Sample> sample(const Floats& logits, std::span<const SampleRequest> requests) override {
    return sampler_.sample(static_cast<const CudaFloats&>(logits), requests);
  }

 private:
  template <class Made, class... Arguments>
  std::unique_ptr<Made> make(Arguments&&... arguments) {
    stream_.select();
    return std::make_unique<Made>(stream_, std::forward<Arguments>(arguments)...);
  }

  // The engine's thread and one of the driver's spin while the twin works.
  [[nodiscard]] int twin_threads() const {
    const auto cpus = static_cast<int>(allowed_cpus().size());
    return std::max(cpus > 0 ? std::min(options_.threads, cpus - 2) : options_.threads, 1);
  }

  [[nodiscard]] std::optional<WeightType> find_difference(const std::set<WeightType>& types, float share) const {
    CudaDevice checked(card(), {.graphs = false, .threads = options_.threads, .fetched_share = share});
    return find_spill_difference(checked, types);
  }

  // Throws if fetched weights give other bits. Returns whether the twin may be used. The checks run on a second device,
  // which has a fixed share and so does not check in turn.
  bool check_spill(std::set<WeightType> types) {
    if (const auto type = options_.fetched_share ? std::nullopt : find_difference(types, 1)) {
      throw std::runtime_error("the check of " + std::string(info(*type).name) + " weights in host memory failed on " +
                               description() + ": pass --no-spill or --device cpu");
    }
    std::erase_if(types, [&](WeightType type) { return !card().switches.twin || !cuda_has_twin(type); });
    if (types.empty() || options_.fetched_share) return !types.empty();
    const std::optional<WeightType> type = find_difference(types, 0);
    if (type) {
      warnings_.push_back("spilled weights run more slowly, without the CPU's help: its " +
                          std::string(info(*type).name) + " results differ from those of " + card().description);
    }
    return !type;
  }

  [[nodiscard]] CudaProgram& program() const {
    require(running_ != nullptr, "an operation was called outside a program");
    return *running_;
  }
  [[nodiscard]] const StepView& step() const { return program().step(); }
  [[nodiscard]] int count(RowSet rows) const { return rows == RowSet::kAll ? step().row_count : step().scored_count; }

  void run_norm(const NormOp& op, const Floats* delta_gain, float delta_epsilon) {
    const int rows = count(op.rows), width = op.residual.width;
    if (rows == 0) return;
    const NormArgs args{.residual = rows_of(op.residual, step().row_count, width),
                        .delta = optional_rows_of(op.delta, step().row_count, width),
                        .gain = rows_of(op.gain, 1, width),
                        .picked_rows = op.rows == RowSet::kScored ? step().scored_rows : nullptr,
                        .width = width,
                        .epsilon = op.epsilon,
                        .output = view_of(op.output, rows, width),
                        .delta_gain = optional_rows_of(delta_gain, 1, width),
                        .delta_epsilon = delta_epsilon,
                        .delta_scale = op.delta_scale,
                        .sum_scale = op.sum_scale,
                        .divides = op.divides};
    launch_norm(stream_, args, rows);
  }

  const CudaOptions options_;
  Stream stream_;
  ThreadPool pool_;
  Uploader uploader_;
  Sampler sampler_;
  PageTransfers transfers_;
  std::unique_ptr<GraphCache> graphs_;  // null if they are turned off
  std::unique_ptr<TowerOps> tower_ops_ = make_tower_ops(stream_, card());
  CudaProgram* running_ = nullptr;
  CudaHostAccess host_{stream_, uploader_, running_};
  std::vector<std::string> warnings_;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(Card card, const CudaOptions& options) {
  return std::make_unique<CudaDevice>(std::move(card), options);
}

}  // namespace rekindle::cuda
