#include "device/cpu/delta_net.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace rekindle::cpu {
namespace {

constexpr int kHistory = kConvTaps - 1;

// A head's matrix lies in blocks of columns, each of which stays in the first-level cache through all rows of a step.
class States final : public HostStateStore {
 public:
  States(const Kernels& kernels, ThreadPool& pool, const StateShape& shape, StateCounts counts)
      : HostStateStore(pool, shape, counts), kernels_(kernels) {}

  void replay(StateId id, int first_row, int rows) override {
    pool_.for_each(shape.layers * s_.value_heads, [&](int task, int /*thread*/) {
      const int layer = task / s_.value_heads, head = task % s_.value_heads;
      for (int column = 0; column < s_.value_size; column += columns_) {
        float* block = block_of(id, layer, head, column);
        advance(block, block, head, column, {journal(layer, first_row), journal_stride(), rows});
      }
      if (head == 0)
        keep_history(id, id, layer, {journal(layer, first_row) + s_.mixed_width(), journal_stride(), rows});
    });
  }

  void run(const DeltaNetOp& op, const Batch& batch) override {
    const int segments = static_cast<int>(batch.segments.size());
    const int strips = pages_for(static_cast<int>(batch.tokens.size()));
    pool_.for_each(strips * s_.heads(), [&](int task, int /*thread*/) {
      const int begin = task / s_.heads() * kPageTokens;
      for (const Segment& segment : batch.segments) {
        const int end = std::min(segment.rows, begin + kPageTokens - segment.first_row);
        for (int i = std::max(0, begin - segment.first_row); i < end; i++) mix(op, segment, i, task % s_.heads());
      }
    });
    pool_.for_each(segments * s_.value_heads, [&](int task, int /*thread*/) {
      const Segment& segment = batch.segments[task % segments];
      const int head = task / segments;
      for (int column = 0; column < s_.value_size; column += columns_) recur(op, segment, head, column);
      gate(op, segment, head);
      if (head == 0) keep_rows(op, segment);
    });
  }

 private:
  struct Rows {
    const float* first;
    int stride;
    int count;
  };

  [[nodiscard]] float* block_of(StateId id, int layer, int head, int column) const {
    return matrices(id, layer) + static_cast<size_t>(head * s_.value_size + column) * s_.key_size;
  }

  void mix(const DeltaNetOp& op, const Segment& segment, int i, int head) const {
    const int first = s_.first_channel_of(head), size = s_.size_of(head), row = segment.first_row + i;
    std::array<const float*, kConvTaps> rows{}, weights{};
    for (int tap = 0; tap < kConvTaps; tap++) {
      const int back = kHistory - tap;
      rows[tap] =
          (back <= i ? host(op.projected).row(row - back) : history(segment.state.id, op.layer, tap + i)) + first;
      weights[tap] = host(*op.taps[tap]).row(0) + first;
    }
    float* mixed = host(op.mixed).row(row);
    kernels_.convolve(rows.data(), weights.data(), size, mixed + first);
    const int value_head = head - 2 * s_.key_heads;
    if (value_head < 0) {
      const float* gain = head < s_.key_heads ? query_gain_.data() : key_gain_.data();
      return kernels_.normalize(mixed + first, gain, size, kDeltaNormEpsilon / static_cast<float>(size), mixed + first);
    }
    const float* inputs = host(op.projected).row(row) + s_.channels() + s_.values() + value_head;
    const float x = inputs[s_.value_heads] + host(op.decay_bias).row(0)[value_head];
    mixed[s_.channels() + value_head] = 1 / (1 + std::exp(-inputs[0]));
    mixed[s_.channels() + s_.value_heads + value_head] =
        std::exp(host(op.decay).row(0)[value_head] * (x > 20 ? x : std::log1p(std::exp(x))));
  }

  void advance(const float* from, float* to, int head, int column, Rows mixed, float* results = nullptr,
               size_t result_stride = 0) const {
    const float *queries = mixed.first + s_.key_head_of(head) * s_.key_size, *beta = mixed.first + s_.channels() + head;
    kernels_.delta_rule({from, to, s_.key_size, columns_, mixed.count, queries, queries + s_.keys(),
                         mixed.first + 2 * s_.keys() + head * s_.value_size + column, beta, beta + s_.value_heads,
                         static_cast<size_t>(mixed.stride), results, result_stride});
  }

  void recur(const DeltaNetOp& op, const Segment& segment, int head, int column) const {
    float* block = block_of(segment.state.id, op.layer, head, column);
    int done = 0;
    const auto advance_to = [&](int end, float* to) {
      const int row = segment.first_row + done;
      if (end == done) return;
      advance(block, to, head, column, {host(op.mixed).row(row), host(op.mixed).stride, end - done},
              host(op.output).row(row) + head * s_.value_size + column, host(op.output).stride);
      done = end;
    };
    for (const auto [row, id] : segment.state.snapshots) {
      advance_to(row + 1, block);
      std::copy_n(block, s_.key_size * columns_, block_of(id, op.layer, head, column));
    }
    advance_to(segment.state.certain_rows, block);
    alignas(64) std::array<float, size_t{kMaxHeadSize} * 32> tentative;
    advance_to(segment.rows, tentative.data());
  }

  void gate(const DeltaNetOp& op, const Segment& segment, int head) const {
    const int size = s_.value_size;
    for (int row = segment.first_row; row < segment.first_row + segment.rows; row++) {
      float* results = host(op.output).row(row) + head * size;
      kernels_.normalize(results, host(op.norm).row(0), size, op.epsilon, results);
      kernels_.swiglu(host(op.projected).row(row) + s_.channels() + head * size, results, size, results);
    }
  }

  // The history of `to` becomes that of `from` with these rows behind it.
  void keep_history(StateId from, StateId to, int layer, Rows rows) const {
    for (int i = 0; i < kHistory && rows.count > 0; i++) {
      const int row = rows.count - kHistory + i;
      const float* source = row < 0 ? history(from, layer, kHistory + row) : rows.first + ptrdiff_t{row} * rows.stride;
      std::copy_n(source, s_.channels(), history(to, layer, i));
    }
  }

  void keep_rows(const DeltaNetOp& op, const Segment& segment) const {
    const SegmentState& plan = segment.state;
    const float* first = host(op.projected).row(segment.first_row);
    for (const auto [row, id] : plan.snapshots)
      keep_history(plan.id, id, op.layer, {first, host(op.projected).stride, row + 1});
    keep_history(plan.id, plan.id, op.layer, {first, host(op.projected).stride, plan.certain_rows});
    for (int i = plan.certain_rows; i < segment.rows; i++) {
      float* entry = journal(op.layer, plan.first_journal_row + i - plan.certain_rows);
      entry = std::copy_n(host(op.mixed).row(segment.first_row + i), s_.mixed_width(), entry);
      std::copy_n(host(op.projected).row(segment.first_row + i), s_.channels(), entry);
    }
  }

  const Kernels& kernels_;
  const DeltaShape& s_ = shape.layer;
  const int columns_ = s_.value_size % 32 == 0 ? 32 : 16;
  // An RMS norm with these gains gives a key of length 1, and a query of length 1 / sqrt(key_size).
  const std::vector<float> key_gain_ = std::vector(s_.key_size, 1 / std::sqrt(static_cast<float>(s_.key_size)));
  const std::vector<float> query_gain_ = std::vector(s_.key_size, 1 / static_cast<float>(s_.key_size));
};

}  // namespace

std::unique_ptr<HostStateStore> make_states(const Kernels& kernels, ThreadPool& pool, const StateShape& shape,
                                            StateCounts counts) {
  return std::make_unique<States>(kernels, pool, shape, counts);
}

}  // namespace rekindle::cpu
