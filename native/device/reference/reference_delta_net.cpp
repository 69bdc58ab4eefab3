#include "device/reference/reference_delta_net.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rekindle {
namespace {

float silu(float value) { return value / (1 + std::exp(-value)); }
float sum_of_squares(const float* values, int count) { return std::inner_product(values, values + count, values, 0.F); }

// A matrix is [key][value].
class ReferenceStates final : public HostStateStore {
 public:
  using HostStateStore::HostStateStore;

  void replay(StateId id, int first_row, int rows) override {
    std::vector<float> unused(s_.values());
    for (int layer = 0; layer < shape.layers; layer++) {
      for (int row = first_row; row < first_row + rows; row++)
        advance(matrices(id, layer), journal(layer, row), unused.data());
    }
  }

  void run(const DeltaNetOp& op, const Batch& batch) override {
    for (const Segment& segment : batch.segments) {
      const SegmentState& plan = segment.state;
      const float* stored = matrices(plan.id, op.layer);
      std::vector<float> state(stored, stored + s_.layer_floats());
      for (int i = 0; i < segment.rows; i++) {
        const float* projected = host(op.projected).row(segment.first_row + i);
        const std::vector<float> entry = mix(op, projected, &state[s_.matrix_floats()]);
        if (i >= plan.certain_rows)
          std::ranges::copy(entry, journal(op.layer, plan.first_journal_row + i - plan.certain_rows));
        float* output = host(op.output).row(segment.first_row + i);
        advance(state.data(), entry.data(), output);
        gate(op, projected + s_.channels(), output);
        if (i + 1 == plan.certain_rows) std::ranges::copy(state, matrices(plan.id, op.layer));
        if (const StateId id = plan.snapshot_after(i); id != kNoState) std::ranges::copy(state, matrices(id, op.layer));
      }
    }
  }

 private:
  // Returns a row of the journal.
  [[nodiscard]] std::vector<float> mix(const DeltaNetOp& op, const float* projected, const float* history) const {
    const int channels = s_.channels();
    std::vector<float> entry(s_.journal_width());
    for (int c = 0; c < channels; c++) {
      for (int tap = 0; tap < kConvTaps; tap++)
        entry[c] += host(*op.taps[tap]).row(0)[c] * (tap + 1 < kConvTaps ? history[tap * channels + c] : projected[c]);
      entry[c] = silu(entry[c]);
    }
    for (int head = 0; head < 2 * s_.key_heads; head++) {
      const std::span values(&entry[s_.first_channel_of(head)], s_.key_size);
      const float length = std::sqrt(sum_of_squares(values.data(), s_.key_size) + kDeltaNormEpsilon);
      for (float& value : values)
        value /= length * std::sqrt(static_cast<float>(head < s_.key_heads ? s_.key_size : 1));
    }
    const float* inputs = projected + channels + s_.values();
    for (int head = 0; head < s_.value_heads; head++) {
      const float x = inputs[s_.value_heads + head] + host(op.decay_bias).row(0)[head];
      entry[channels + head] = 1 / (1 + std::exp(-inputs[head]));
      entry[channels + s_.value_heads + head] =
          std::exp(host(op.decay).row(0)[head] * (x > 20 ? x : std::log1p(std::exp(x))));
    }
    std::copy_n(projected, channels, &entry[s_.mixed_width()]);
    return entry;
  }

  void advance(float* state, const float* entry, float* results) const {
    const int channels = s_.channels(), size = s_.value_size;
    for (int head = 0; head < s_.value_heads; head++) {
      const float *query = entry + s_.key_head_of(head) * s_.key_size, *key = query + s_.keys();
      const float beta = entry[channels + head], alpha = entry[channels + s_.value_heads + head];
      for (int j = 0; j < size; j++) {
        const auto at = [&](int i) -> float& { return state[(head * s_.key_size + i) * size + j]; };
        float known = 0, result = 0;
        for (int i = 0; i < s_.key_size; i++) known += at(i) * key[i];
        const float change = beta * (entry[2 * s_.keys() + head * size + j] - alpha * known);
        for (int i = 0; i < s_.key_size; i++) at(i) = alpha * at(i) + key[i] * change, result += at(i) * query[i];
        results[head * size + j] = result;
      }
    }
    float* history = state + s_.matrix_floats();
    std::copy_n(entry + s_.mixed_width(), channels,
                std::copy(history + channels, history + (kConvTaps - 1) * channels, history));
  }

  void gate(const DeltaNetOp& op, const float* gates, float* results) const {
    const int size = s_.value_size;
    for (int first = 0; first < s_.values(); first += size) {
      const float rms = std::sqrt(sum_of_squares(results + first, size) / static_cast<float>(size) + op.epsilon);
      for (int j = 0; j < size; j++) results[first + j] *= host(op.norm).row(0)[j] / rms * silu(gates[first + j]);
    }
  }

  const DeltaShape& s_ = shape.layer;
};

}  // namespace

std::unique_ptr<HostStateStore> make_reference_states(ThreadPool& pool, const StateShape& shape, StateCounts counts) {
  return std::make_unique<ReferenceStates>(pool, shape, counts);
}

}  // namespace rekindle
