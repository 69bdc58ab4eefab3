#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <array>

#include "device/cpu/delta_net.h"
#include "device/cpu/experts.h"
#include "device/cpu/kv_writer.h"
#include "device/cpu/paged_attention.h"
#include "device/cpu/tiled_matrix.h"
#include "device/cpu/tower_ops.h"
#include "device/host/host_device.h"

namespace rekindle::cpu {
namespace {

// More streams read faster while memory is the limit, but their larger tasks divide less evenly among many threads.
int streams_for(const MatmulOp& op, int tokens, int tile_rows, int threads) {
  constexpr int kMostTokens = 32, kLeastTasksPerThread = 4;
  if (tokens > kMostTokens) return 1;
  const int room = op.output.width / (kLeastTasksPerThread * tile_rows * threads);
  return room >= kMostStreams ? kMostStreams : room >= 2 ? 2 : 1;
}

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(const Kernels& kernels, int threads)
      : HostDevice(kernels.name, threads), kernels_(kernels), writer_(kernels, pool()), attention_(kernels, pool()) {}

  [[nodiscard]] int rounding_block(WeightType type) const override { return cpu::rounding_block(type); }
  [[nodiscard]] int rounding_peak(WeightType type) const override { return input_peak(stored_type(type)); }
  [[nodiscard]] WeightType stored_type(WeightType type) const override { return stored_with_tables(type); }

  std::unique_ptr<Matrix> load_matrix(const MatrixSource& file) override {
    const MatrixSource source = converted(file, stored_type(file.type));
    auto matrix = std::make_unique<TiledMatrix>(source, kernels_.tile_rows);
    place(*matrix);
    constexpr int kPieceBytes = 128 << 10;
    const size_t stride = row_bytes(source.type, source.columns);
    const int height = kernels_.tile_rows, piece = height * static_cast<int>(1 + kPieceBytes / (height * stride));
    std::vector<std::vector<std::byte>> buffers(pool().size());
    pool().for_each(divide_up(source.rows, piece), [&](int task, int thread) {
      const int first = task * piece, count = std::min(piece, source.rows - first);
      buffers[thread].resize(piece * stride);
      source.read(first, count, buffers[thread].data());
      for (int row = 0; row < count; row += height) {
        matrix->layout.pack(&buffers[thread][row * stride], std::min(height, count - row),
                            matrix->tile((first + row) / height));
      }
    });
    return matrix;
  }

  std::unique_ptr<ExpertSpace> make_expert_space(const ExpertShape& shape, int rows,
                                                 std::span<const WeightType> /*input_readers*/,
                                                 std::span<const WeightType> /*gated_readers*/) override {
    return std::make_unique<Experts>(kernels_, pool(), shape, rows);
  }

  std::unique_ptr<StateStore> make_state_store(const StateShape& shape, StateCounts counts) override {
    return make_states(kernels_, pool(), shape, counts);
  }

  void embed(const Matrix& embedding, float scale, Floats& output) override {
    const auto& matrix = static_cast<const TiledMatrix&>(embedding);
    for_each_row(count(RowSet::kAll), [&](int row) {
      const Token token = batch().tokens[row];
      std::vector<std::byte> blocks(row_bytes(matrix.type, matrix.columns));
      matrix.layout.unpack_row(matrix.tile(token / kernels_.tile_rows), token % kernels_.tile_rows, blocks.data());
      const std::span values(host(output).row(row), matrix.columns);
      dequantize(matrix.type, blocks.data(), values);
      for (float& value : values) value *= scale;
    });
  }

  void norm(const NormOp& op) override {
    const int width = op.residual.width;
    for_each_row(count(op.rows), [&](int index) {
      const int row = source_row(op.rows, index);
      float* residual = host(op.residual).row(row);
      if (op.delta != nullptr)
        std::transform(residual, residual + width, host(*op.delta).row(row), residual,
                       plus_times(op.delta_scale, op.sum_scale));
      const float* gain = host(op.gain).row(0);
      float* output = host(op.output).row(index);
      if (op.divides) return kernels_.normalize(residual, gain, width, op.epsilon, output);
      std::transform(residual, residual + width, gain, output, std::multiplies());
    });
  }

  void matmul(const MatmulOp& op) override {
    const int tokens = count(op.rows);
    if (tokens == 0) return;
    struct Part {
      const TiledMatrix* matrix;
      const std::byte* inputs;
      int first_task;
      int first_output;
    };
    std::array<Part, kMaxProjections> parts{};
    const int streams = streams_for(op, tokens, kernels_.tile_rows, pool().size());
    int tasks = 0, outputs = 0;
    for (size_t i = 0; i < op.parts.size(); i++) {
      const auto* matrix = static_cast<const TiledMatrix*>(op.parts[i].matrix);
      const bool same_type = i > 0 && parts[i - 1].matrix->type == matrix->type;
      parts[i] = {matrix, same_type ? parts[i - 1].inputs : prepare(host(op.input), tokens, matrix->type, inputs_[i]),
                  tasks, outputs};
      tasks += divide_up(matrix->tile_count(), streams);
      outputs += matrix->rows;
    }
    pool().for_each(tasks, [&](int task, int /*thread*/) {
      size_t i = op.parts.size() - 1;
      while (parts[i].first_task > task) i--;
      const TiledMatrix& matrix = *parts[i].matrix;
      const int tile = task - parts[i].first_task, row = tile * kernels_.tile_rows;
      const int step = divide_up(matrix.tile_count(), streams);
      const float* bias = op.parts[i].bias != nullptr ? host(*op.parts[i].bias).row(0) + row : nullptr;
      product(matrix.type)
          .multiply({matrix.tile(tile), divide_up(matrix.tile_count() - tile, step), step,
                     padded_columns(matrix.columns), parts[i].inputs, tokens, bias,
                     host(op.output).row(0) + parts[i].first_output + row, op.output.width, matrix.rows - row});
    });
  }

  void store_kv(const StoreKvOp& op) override { writer_.run(op, batch()); }
  void attend(const AttendOp& op) override { attention_.run(op, batch()); }
  void delta_net(const DeltaNetOp& op) override { static_cast<HostStateStore&>(op.store).run(op, batch()); }

  void glu(const Floats& gate_up, Activation activation, Operand& output) override {
    const auto kernel = activation == Activation::kGelu ? kernels_.geglu : kernels_.swiglu;
    const int width = gate_up.width / 2;
    for_each_row(count(RowSet::kAll), [&](int row) {
      kernel(host(gate_up).row(row), host(gate_up).row(row) + width, width, host(output).row(row));
    });
  }

  void gate_layer_input(const LayerInputOp& op) override {
    const int width = op.gate.width;
    for_each_row(count(RowSet::kAll), [&](int row) {
      float* out = host(op.output).row(row);
      kernels_.normalize(host(op.projected).row(row) + op.first_column, host(op.gain).row(0), width, op.epsilon, out);
      std::transform(out, out + width, host(op.embedded).row(row) + op.first_column, out, plus_times(1, op.scale));
      kernels_.geglu(host(op.gate).row(row), out, width, out);
    });
  }

  void normalize(Floats& values, const Floats& gain, float epsilon) override {
    for_each_row(count(RowSet::kAll), [&](int row) {
      kernels_.normalize(host(values).row(row), host(gain).row(0), values.width, epsilon, host(values).row(row));
    });
  }

  void experts(const ExpertsOp& op) override { static_cast<Experts&>(op.space).run(op, count(RowSet::kAll)); }

  TowerOps& tower_ops() override { return *tower_ops_; }

 private:
  void begin(const Batch& batch) override {
    HostDevice::begin(batch);
    writer_.begin_batch();
  }

  [[nodiscard]] const ProductKernel& product(WeightType type) const {
    return kernels_.products[static_cast<size_t>(type)];
  }

  template <class Body>
  void for_each_row(int rows, const Body& body) {
    pool().for_each(rows, [&](int row, int /*thread*/) { body(row); });
  }

  // Matrices share slabs, so that small ones lie on huge pages too.
  void place(TiledMatrix& matrix) {
    constexpr size_t kSlabBytes = size_t{256} << 20;
    const size_t bytes = (matrix.tile_count() * matrix.layout.tile_bytes() + 63) / 64 * 64;
    matrix.slab = slab_.lock();
    if (!matrix.slab || slab_used_ + bytes > kSlabBytes) {
      slab_ = matrix.slab = std::make_shared<MappedMemory>(std::max(kSlabBytes, bytes), MappedMemory::Pages::kHuge);
      slab_used_ = 0;
    }
    matrix.tiles = matrix.slab->data() + slab_used_;
    slab_used_ += bytes;
  }

  const std::byte* prepare(const HostFloats& values, int tokens, WeightType type, std::vector<CacheLine>& buffer) {
    const ProductKernel& kernel = product(type);
    const size_t stride = tokens * kernel.stretch_bytes, stretches = (values.width + kStretch - 1) / kStretch;
    std::byte* out = grow_to(buffer, stretches * stride + kTokenGroup * kernel.stretch_bytes);
    for_each_row(tokens, [&](int token) {
      kernel.prepare(values.row(token), values.width, out + token * kernel.stretch_bytes, stride);
    });
    return out;
  }

  const Kernels& kernels_;
  KvWriter writer_;
  PagedAttention attention_;
  std::unique_ptr<TowerOps> tower_ops_ = make_tower_ops(kernels_, pool());
  std::array<std::vector<CacheLine>, kMaxProjections> inputs_;
  std::weak_ptr<MappedMemory> slab_;
  size_t slab_used_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cpu_device(const Kernels& kernels, int threads) {
  return std::make_unique<CpuDevice>(kernels, threads);
}

}  // namespace rekindle::cpu
