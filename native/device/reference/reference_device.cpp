#include "device/reference/reference_device.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "device/host/host_tower_ops.h"
#include "device/reference/reference_delta_net.h"

namespace rekindle {
namespace {

class PlainMatrix final : public Matrix {
 public:
  explicit PlainMatrix(const MatrixSource& source)
      : Matrix(source), blocks_(row_bytes(type, columns) * rows, MappedMemory::Pages::kSmall) {}
  [[nodiscard]] std::byte* row(int index) const { return blocks_.data() + row_bytes(type, columns) * index; }

 private:
  MappedMemory blocks_;
};

// Several running sums, so that a compiler may use vectors without reordering additions.
float dot(const float* a, const float* b, int count) {
  std::array<float, 16> sums{};
  int at = 0;
  for (; at + 16 <= count; at += 16) {
    for (int i = 0; i < 16; i++) sums[i] += a[at + i] * b[at + i];
  }
  float total = 0;
  for (; at < count; at++) total += a[at] * b[at];
  for (const float sum : sums) total += sum;
  return total;
}

void rms_norm(const float* values, const float* gain, int count, float epsilon, float* out) {
  const float scale = 1 / std::sqrt(dot(values, values, count) / static_cast<float>(count) + epsilon);
  for (int i = 0; i < count; i++) out[i] = values[i] * scale * gain[i];
}

void round_to_8_bits(float* values, int count, int block, float top) {
  for (int begin = 0; begin < count; begin += block) {
    const int end = std::min(count, begin + block);
    float peak = 0;
    for (int i = begin; i < end; i++) peak = std::max(peak, std::abs(values[i]));
    if (peak == 0) continue;
    for (int i = begin; i < end; i++) values[i] = std::rint(values[i] * (top / peak)) * (peak / top);
  }
}

float sigmoid(float value) { return 1 / (1 + std::exp(-value)); }

float gelu(float x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<float>) * (x + 0.044715F * x * x * x))) / 2;
}

float gate_value(float gate, float up, const Routing& routing) {
  const SwigluClamp& clamp = routing.clamp;
  if (routing.activation == Activation::kGelu) return gelu(gate) * up;
  if (clamp.limit == 0) return gate * sigmoid(gate) * up;
  gate = std::min(gate, clamp.limit);
  return gate * sigmoid(clamp.sharpness * gate) * (std::clamp(up, -clamp.limit, clamp.limit) + 1);
}

// The experts of one row with their shares, in order of index.
std::vector<std::pair<int, float>> route(const float* scores, const Routing& routing) {
  std::vector<int> order(routing.experts);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int e) { return std::isnan(scores[e]) ? INFINITY : scores[e]; });
  const auto weight = [&](int rank) { return std::exp(scores[order[rank]] - scores[order[0]]); };
  float total = 0;
  for (int rank = 0; rank < (routing.softmax_over_all ? routing.experts : routing.used); rank++) total += weight(rank);
  std::vector<std::pair<int, float>> chosen(routing.used);
  for (int rank = 0; rank < routing.used; rank++) chosen[rank] = {order[rank], weight(rank) / total};
  std::ranges::sort(chosen);
  return chosen;
}

class ReferenceDevice final : public HostDevice {
 public:
  ReferenceDevice(int threads, Rounding rounding) : HostDevice("portable", threads), rounding_(std::move(rounding)) {}

  [[nodiscard]] int rounding_block(WeightType type) const override { return rounding_.block(type); }
  [[nodiscard]] int rounding_peak(WeightType type) const override { return rounding_.peak(type); }

  std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) override {
    auto matrix = std::make_unique<PlainMatrix>(source);
    for_each_strip(source.rows, [&](int first, int end) { source.read(first, end - first, matrix->row(first)); });
    return matrix;
  }

  std::unique_ptr<ExpertSpace> make_expert_space(const ExpertShape& shape, int /*rows*/,
                                                 std::span<const WeightType> /*input_readers*/,
                                                 std::span<const WeightType> /*gated_readers*/) override {
    return std::make_unique<ExpertSpace>(shape);
  }

  std::unique_ptr<StateStore> make_state_store(const StateShape& shape, StateCounts counts) override {
    return make_reference_states(pool(), shape, counts);
  }

  void embed(const Matrix& embedding, float scale, Floats& output) override {
    for (int row = 0; row < count(RowSet::kAll); row++) {
      const std::byte* blocks = static_cast<const PlainMatrix&>(embedding).row(batch().tokens[row]);
      const std::span values(host(output).row(row), embedding.columns);
      dequantize(embedding.type, blocks, values);
      for (float& value : values) value *= scale;
    }
  }

  void norm(const NormOp& op) override {
    for (int index = 0; index < count(op.rows); index++) {
      const int row = source_row(op.rows, index);
      float* residual = host(op.residual).row(row);
      if (op.delta != nullptr) {
        for (int i = 0; i < op.residual.width; i++)
          residual[i] = (residual[i] + host(*op.delta).row(row)[i] * op.delta_scale) * op.sum_scale;
      }
      const float* gain = host(op.gain).row(0);
      float* output = host(op.output).row(index);
      if (op.divides) {
        rms_norm(residual, gain, op.residual.width, op.epsilon, output);
      } else {
        std::transform(residual, residual + op.residual.width, gain, output, std::multiplies());
      }
    }
  }

  void matmul(const MatmulOp& op) override {
    const int tokens = count(op.rows), columns = host(op.input).width;
    if (tokens == 0) return;
    int first_output = 0;
    for (const Projection& part : op.parts) {
      const auto& matrix = static_cast<const PlainMatrix&>(*part.matrix);
      std::vector<float> input(static_cast<size_t>(tokens) * columns);
      host(op.input).read(0, input);
      const auto input_row = [&](int token) { return &input[static_cast<size_t>(token) * columns]; };
      if (const int block = rounding_block(matrix.type)) {
        for (int token = 0; token < tokens; token++)
          round_to_8_bits(input_row(token), columns, block, static_cast<float>(rounding_peak(matrix.type)));
      }
      for_each_strip(matrix.rows, [&](int first, int end) {
        std::vector<float> weights(static_cast<size_t>(end - first) * columns);
        dequantize(matrix.type, matrix.row(first), weights);
        for (int token = 0; token < tokens; token++) {
          for (int row = first; row < end; row++) {
            const float bias = part.bias != nullptr ? host(*part.bias).row(0)[row] : 0;
            const float* row_weights = &weights[static_cast<size_t>(row - first) * columns];
            host(op.output).row(token)[first_output + row] = dot(row_weights, input_row(token), columns) + bias;
          }
        }
      });
      first_output += matrix.rows;
    }
  }

  void store_kv(const StoreKvOp& op) override {
    for (const Segment& segment : batch().segments) {
      for (int i = 0; i < segment.rows; i++) rotate_and_store(op, segment, i);
    }
  }

  void attend(const AttendOp& op) override {
    for (const Segment& segment : batch().segments)
      pool().for_each(op.heads, [&](int head, int /*thread*/) { attend_head(op, segment, head); });
  }

  void delta_net(const DeltaNetOp& op) override { static_cast<HostStateStore&>(op.store).run(op, batch()); }

  void glu(const Floats& gate_up, Activation activation, Operand& output) override {
    const int width = gate_up.width / 2;
    for (int row = 0; row < count(RowSet::kAll); row++) {
      const float* gate = host(gate_up).row(row);
      for (int i = 0; i < width; i++) {
        const float active = activation == Activation::kGelu ? gelu(gate[i]) : gate[i] / (1 + std::exp(-gate[i]));
        host(output).row(row)[i] = active * gate[width + i];
      }
    }
  }

  void gate_layer_input(const LayerInputOp& op) override {
    for (int row = 0; row < count(RowSet::kAll); row++) {
      const float *gate = host(op.gate).row(row), *embedded = host(op.embedded).row(row) + op.first_column;
      float* out = host(op.output).row(row);
      rms_norm(host(op.projected).row(row) + op.first_column, host(op.gain).row(0), op.gate.width, op.epsilon, out);
      for (int i = 0; i < op.gate.width; i++) out[i] = gelu(gate[i]) * (out[i] + embedded[i]) * op.scale;
    }
  }

  void normalize(Floats& values, const Floats& gain, float epsilon) override {
    for (int row = 0; row < count(RowSet::kAll); row++)
      rms_norm(host(values).row(row), host(gain).row(0), values.width, epsilon, host(values).row(row));
  }

  void experts(const ExpertsOp& op) override {
    const ExpertShape& shape = op.space.shape;
    pool().for_each(count(RowSet::kAll), [&](int row, int /*thread*/) {
      const std::vector<float> input(host(op.input).row(row), host(op.input).row(row) + shape.width);
      float* output = host(op.output).row(row);
      std::fill_n(output, shape.width, 0.F);
      for (const auto& [expert, share] : route(host(op.scores).row(row), shape.routing)) {
        std::vector<float> gated = project(op.gate, expert, shape.expert_width, input);
        const std::vector<float> up = project(op.up, expert, shape.expert_width, input);
        for (int i = 0; i < shape.expert_width; i++) gated[i] = gate_value(gated[i], up[i], shape.routing);
        const std::vector<float> down = project(op.down, expert, shape.width, gated);
        const float scale = op.scales != nullptr ? host(*op.scales).row(0)[expert] : 1;
        for (int i = 0; i < shape.width; i++) output[i] += share * scale * down[i];
      }
    });
  }

  TowerOps& tower_ops() override { return tower_ops_; }

 private:
  [[nodiscard]] std::vector<float> project(const Projection& part, int expert, int rows,
                                           std::vector<float> input) const {
    const auto& matrix = static_cast<const PlainMatrix&>(*part.matrix);
    if (const int block = rounding_block(matrix.type))
      round_to_8_bits(input.data(), matrix.columns, block, static_cast<float>(rounding_peak(matrix.type)));
    std::vector<float> weights(matrix.columns), output(rows);
    for (int i = 0, row = expert * rows; i < rows; i++, row++) {
      dequantize(matrix.type, matrix.row(row), weights);
      const float bias = part.bias != nullptr ? host(*part.bias).row(0)[row] : 0;
      output[i] = dot(weights.data(), input.data(), matrix.columns) + bias;
    }
    return output;
  }

  template <class Body>
  void for_each_strip(int rows, const Body& body) {
    constexpr int kStrip = 16;
    pool().for_each((rows + kStrip - 1) / kStrip,
                    [&](int strip, int /*thread*/) { body(strip * kStrip, std::min(rows, (strip + 1) * kStrip)); });
  }

  static void rotate_and_store(const StoreKvOp& op, const Segment& segment, int index) {
    const HostKvStore& store = host(op.kv);
    const auto* rope = static_cast<const HostRope*>(op.rope);
    const int size = store.shape.head_size, position = segment.position + index;
    const int kv_heads = op.queries_only ? 0 : store.shape.kv_heads;
    const auto head_at = [&](int head) { return host(op.qkv).row(segment.first_row + index) + head * size; };
    std::vector<float> angles(size);
    if (rope != nullptr) rope->angles(segment.rope_position(index), angles.data());
    for (int head = 0; head < op.heads + kv_heads; head++) {
      const auto [weight, epsilon] = head < op.heads ? op.query_norm : op.key_norm;
      if (weight != nullptr) rms_norm(head_at(head), host(*weight).row(0), size, epsilon, head_at(head));
      if (rope != nullptr) rope->rotate(head_at(head), angles.data());
    }
    grow_queries(op.query_growth, position, {head_at(0), head_at(op.heads)});
    const PageId page = segment.page_tables[op.kv.page_group][position / kPageTokens];
    const int slot = position % kPageTokens;
    for (int head = 0; head < kv_heads; head++) {
      store.key(page, op.kv.layer, head, slot).write(head_at(op.heads + head));
      float* value = head_at(op.heads + kv_heads + head);
      if (const auto [weight, epsilon] = op.value_norm; weight != nullptr)
        rms_norm(value, host(*weight).row(0), size, epsilon, value);
      store.value(page, op.kv.layer, head, slot).write(value);
    }
  }

  static void attend_head(const AttendOp& op, const Segment& segment, int head) {
    const HostKvStore& store = host(op.kv);
    const int size = store.shape.head_size, kv_head = head / (op.heads / store.shape.kv_heads);
    const int oldest = first_visible(segment.position, op.window), end = segment.position + segment.rows;
    std::vector<float> keys(static_cast<size_t>(end - oldest) * size), values(keys.size());
    for (int position = oldest; position < end; position++) {
      const PageId page = segment.page_tables[op.kv.page_group][position / kPageTokens];
      const int slot = position % kPageTokens;
      store.key(page, op.kv.layer, kv_head, slot).read(&keys[static_cast<size_t>(position - oldest) * size]);
      store.value(page, op.kv.layer, kv_head, slot).read(&values[static_cast<size_t>(position - oldest) * size]);
    }
    std::vector<float> scores;
    for (int index = 0; index < segment.rows; index++) {
      const int row = segment.first_row + index, position = segment.position + index;
      const size_t first = first_visible(position, op.window) - oldest;
      scores.resize((op.sees_all_of(segment) ? end : position + 1) - oldest - first);
      for (size_t i = 0; i < scores.size(); i++) {
        scores[i] = dot(host(op.qkv).row(row) + head * size, &keys[(first + i) * size], size) / op.score_divisor;
      }
      const float peak = *std::max_element(scores.begin(), scores.end());
      float total = op.sinks != nullptr ? std::exp(host(*op.sinks).row(0)[head] - peak) : 0;
      for (float& score : scores) total += score = std::exp(score - peak);
      float* out = host(op.output).row(row) + head * size;
      std::fill_n(out, size, 0.F);
      for (size_t i = 0; i < scores.size(); i++) {
        const float share = scores[i] / total;
        for (int d = 0; d < size; d++) out[d] += share * values[(first + i) * size + d];
      }
      if (!op.gated) continue;
      const float* gates = host(op.qkv).row(row) + op.first_gate(size) + head * size;
      for (int d = 0; d < size; d++) out[d] *= sigmoid(gates[d]);
    }
  }

  Rounding rounding_;
  HostTowerOps tower_ops_{pool()};
};

}  // namespace

std::unique_ptr<Device> open_reference_device(int threads, Rounding rounding) {
  return std::make_unique<ReferenceDevice>(threads, std::move(rounding));
}

}  // namespace rekindle
