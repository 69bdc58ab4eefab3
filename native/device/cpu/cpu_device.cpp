#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <utility>

#include "device/cpu/delta_net.h"
#include "device/cpu/experts.h"
#include "device/cpu/kv_writer.h"
#include "device/cpu/paged_attention.h"
#include "device/cpu/tiled_matrix.h"
#include "device/cpu/tower_ops.h"
#include "device/host/host_device.h"

namespace rekindle::cpu {
namespace {

constexpr int kLeastTasksPerThread = 4;

// More streams read faster while memory is the limit, but their larger tasks divide less evenly among many threads.
int streams_for(const Kernels& kernels, int tiles, int tokens, int threads) {
  if (tokens > 2 * kTokenGroup) return 1;
  const int room = std::min(kernels.most_streams, tiles / (kLeastTasksPerThread * threads));
  return room >= kMostStreams ? kMostStreams : room >= 2 ? 2 : 1;
}

// If a matrix has too few tiles for the threads, they divide the tokens too. Each slice unpacks the weights again.
int slice_for(int tiles, int tokens, int threads) {
  constexpr int kLeastTokens = 48, kMultiple = 12;
  const int slices = std::clamp(kLeastTasksPerThread * threads / tiles, 1, std::max(1, tokens / kLeastTokens));
  return divide_up(divide_up(tokens, slices), kMultiple) * kMultiple;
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
      const float* gain = host(op.gain).row(0);
      // With one token all other threads wait for this, and the weights have pushed the gains out of the caches.
      if (index == 0) prefetch(gain, width);
      if (op.delta != nullptr)
        std::transform(residual, residual + width, host(*op.delta).row(row), residual,
                       plus_times(op.delta_scale, op.sum_scale));
      float* output = host(op.output).row(index);
      if (op.divides) return kernels_.normalize(residual, gain, width, op.epsilon, output);
      std::transform(residual, residual + width, gain, output, std::multiplies());
    });
  }

  void matmul(const MatmulOp& op) override {
    const int tokens = count(op.rows);
    const std::optional<Glu> glu = std::exchange(waiting_glu_, std::nullopt);
    if (glu && glu->output != &op.input) throw std::logic_error("a gated activation must be multiplied at once");
    if (tokens == 0) return;
    const auto inputs_for = [&](WeightType type, std::vector<CacheLine>& buffer) {
      const Prepared inputs = room_for(type, host(op.input).width, tokens, buffer);
      glu ? prepare(*glu, tokens, inputs) : prepare(host(op.input), tokens, inputs);
      return inputs.first;
    };
    struct Part {
      const TiledMatrix* matrix;
      const std::byte* inputs;
      int first_task;
      int first_output;
    };
    std::array<Part, kMaxProjections> parts{};
    const int tiles = divide_up(op.output.width, kernels_.tile_rows);
    const int streams = streams_for(kernels_, tiles, tokens, pool().size());
    const int slice = slice_for(tiles, tokens, pool().size());
    int tasks = 0, outputs = 0;
    for (size_t i = 0; i < op.parts.size(); i++) {
      const auto* matrix = static_cast<const TiledMatrix*>(op.parts[i].matrix);
      const bool same_type = i > 0 && parts[i - 1].matrix->type == matrix->type;
      parts[i] = {matrix, same_type ? parts[i - 1].inputs : inputs_for(matrix->type, inputs_[i]), tasks, outputs};
      tasks += divide_up(matrix->tile_count(), streams);
      outputs += matrix->rows;
    }
    pool().for_each(tasks * divide_up(tokens, slice), [&](int index, int /*thread*/) {
      const int task = index % tasks, first_token = index / tasks * slice;
      size_t i = op.parts.size() - 1;
      while (parts[i].first_task > task) i--;
      const TiledMatrix& matrix = *parts[i].matrix;
      const int tile = task - parts[i].first_task, row = tile * kernels_.tile_rows;
      const int step = divide_up(matrix.tile_count(), streams);
      const float* bias = op.parts[i].bias != nullptr ? host(*op.parts[i].bias).row(0) + row : nullptr;
      const ProductKernel& kernel = product(matrix.type);
      const HostFloats& output = host(op.output);
      kernel.multiply(
          {matrix.tile(tile), divide_up(matrix.tile_count() - tile, step), step, padded_columns(matrix.columns),
           parts[i].inputs + first_token * kernel.stretch_bytes, std::min(slice, tokens - first_token), bias,
           output.row(first_token) + parts[i].first_output + row, output.stride, matrix.rows - row, tokens});
    });
  }

  void store_kv(const StoreKvOp& op) override { writer_.run(op, batch()); }
  void attend(const AttendOp& op) override { attention_.run(op, batch()); }
  void delta_net(const DeltaNetOp& op) override { static_cast<HostStateStore&>(op.store).run(op, batch()); }

  // It runs as the next matmul prepares its inputs, so that its results need not go through memory.
  void glu(const Floats& gate_up, Activation activation, Operand& output) override {
    waiting_glu_ = {&host(gate_up), activation == Activation::kGelu ? kernels_.geglu : kernels_.swiglu, &output};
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
  struct Glu {
    const HostFloats* gate_up;
    decltype(Kernels::swiglu) kernel;
    const Operand* output;
  };

  // The inputs of a matmul, as [stretch][token].
  struct Prepared {
    const ProductKernel& kernel;
    std::byte* first;
    size_t stride;

    void put(int token, int column, const float* values, int count) const {
      kernel.prepare(values, count, first + column / kStretch * stride + token * kernel.stretch_bytes, stride);
    }
  };

  void begin(const Batch& batch) override {
    waiting_glu_.reset();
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

  Prepared room_for(WeightType type, int width, int tokens, std::vector<CacheLine>& buffer) const {
    const ProductKernel& kernel = product(type);
    const size_t stride = tokens * kernel.stretch_bytes;
    return {kernel, grow_to(buffer, divide_up(width, kStretch) * stride + kTokenGroup * kernel.stretch_bytes), stride};
  }

  void prepare(const HostFloats& values, int tokens, const Prepared& out) {
    for_each_row(tokens, [&](int token) { out.put(token, 0, values.row(token), values.width); });
  }

  // Rows are cut into pieces, since a single token's would keep all other threads waiting.
  void prepare(const Glu& glu, int tokens, const Prepared& out) {
    constexpr int kPiece = 4 * kStretch, kAhead = 2 * kStretch;
    const int width = glu.gate_up->width / 2, pieces = divide_up(width, kPiece);
    pool().for_each(tokens * pieces, [&](int task, int /*thread*/) {
      const int token = task / pieces, begin = task % pieces * kPiece;
      const float *gate = glu.gate_up->row(token), *up = gate + width;
      alignas(64) std::array<float, kStretch> values;
      for (int at = begin; at < std::min(width, begin + kPiece); at += kStretch) {
        if (const int later = std::min(kStretch, width - at - kAhead); later > 0)
          prefetch(gate + at + kAhead, later), prefetch(up + at + kAhead, later);
        const int count = std::min(kStretch, width - at);
        glu.kernel(gate + at, up + at, count, values.data());
        out.put(token, at, values.data(), count);
      }
    });
  }

  const Kernels& kernels_;
  KvWriter writer_;
  PagedAttention attention_;
  std::unique_ptr<TowerOps> tower_ops_ = make_tower_ops(kernels_, pool());
  std::array<std::vector<CacheLine>, kMaxProjections> inputs_;
  std::optional<Glu> waiting_glu_;
  std::weak_ptr<MappedMemory> slab_;
  size_t slab_used_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cpu_device(const Kernels& kernels, int threads) {
  return std::make_unique<CpuDevice>(kernels, threads);
}

}  // namespace rekindle::cpu
