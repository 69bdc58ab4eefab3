#include "device/cuda/kernels/delta_net.h"
#include "device/cuda/kernels/operand_writer.h"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kHistory = kConvTaps - 1;
// These lanes share one value's column of a matrix, which they hold in registers through all rows.
constexpr int kColumnLanes = 8;
constexpr int kBlockColumns = kThreads / kColumnLanes;
constexpr int kHeldVectors = kMaxKeySize / (4 * kColumnLanes);

DEVICE_INLINE float silu(float value) { return value / (1 + expf(-value)); }

// A warp for each head of the queries, keys and values.
__global__ void __launch_bounds__(kThreads) mix_kernel(DeltaArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const DeltaShape& s = a.states.shape;
  const int head = (blockIdx.x * kThreads + threadIdx.x) / 32, lane = threadIdx.x % 32;
  const StepRow row = a.rows[blockIdx.y];
  if (head >= s.heads() || row.position < 0) return;
  const int first = s.first_channel_of(head), size = s.size_of(head), behind = row.position - row.segment_position;
  const float* projected = a.projected + static_cast<size_t>(blockIdx.y) * s.projected_width();
  const float* history = a.states.layer_of(row.state, a.layer) + s.matrix_floats();
  float* mixed = a.mixed + static_cast<size_t>(blockIdx.y) * s.mixed_width();
  float* entry = row.journal_row < 0 ? nullptr : a.states.journal_row(a.layer, row.journal_row);
  const auto put = [&](int at, float value) {
    mixed[at] = value;
    if (entry) entry[at] = value;
  };
  const auto convolved = [&](int channel) {
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < kConvTaps; tap++) {
      const int back = kHistory - tap;
      const float* source =
          back <= behind ? projected - back * s.projected_width() : history + (tap + behind) * s.channels();
      sum = fmaf(source[channel], a.taps[tap][channel], sum);
    }
    if (entry) entry[s.mixed_width() + channel] = projected[channel];
    return silu(sum);
  };

  if (const int value_head = head - 2 * s.key_heads; value_head >= 0) {
    for (int i = lane; i < size; i += 32) put(first + i, convolved(first + i));
    if (lane > 0) return;
    const float* inputs = projected + s.channels() + s.values() + value_head;
    const float x = inputs[s.value_heads] + a.decay_bias[value_head];
    put(s.channels() + value_head, 1 / (1 + expf(-inputs[0])));
    return put(s.channels() + s.value_heads + value_head, expf(a.decay[value_head] * (x > 20 ? x : log1pf(expf(x)))));
  }
  float v[kMaxKeySize / 32], squares = 0;
#pragma unroll
  for (int i = 0; i < kMaxKeySize / 32; i++) {
    v[i] = 32 * i + lane < size ? convolved(first + 32 * i + lane) : 0;
    squares = fmaf(v[i], v[i], squares);
  }
  const float scale =
      1 / sqrtf((warp_sum(squares) + kDeltaNormEpsilon) * static_cast<float>(head < s.key_heads ? size : 1));
#pragma unroll
  for (int i = 0; i < kMaxKeySize / 32; i++) {
    if (32 * i + lane < size) put(first + 32 * i + lane, v[i] * scale);
  }
}

// A lane's share of a vector of keys, with zeros past its end.
struct Keys {
  static DEVICE_INLINE int first_of(int vector) { return 4 * (kColumnLanes * vector + threadIdx.x % kColumnLanes); }

  DEVICE_INLINE void load(const float* from, int size) {
#pragma unroll
    for (int j = 0; j < kHeldVectors; j++) {
      const float4 part = first_of(j) < size ? *reinterpret_cast<const float4*>(from + first_of(j)) : float4{};
      v[4 * j] = part.x, v[4 * j + 1] = part.y, v[4 * j + 2] = part.z, v[4 * j + 3] = part.w;
    }
  }

  DEVICE_INLINE void store(float* to, int size) const {
#pragma unroll
    for (int j = 0; j < kHeldVectors; j++) {
      if (first_of(j) < size)
        *reinterpret_cast<float4*>(to + first_of(j)) = {v[4 * j], v[4 * j + 1], v[4 * j + 2], v[4 * j + 3]};
    }
  }

  // Four running sums, since one would make each step wait for the last.
  DEVICE_INLINE float dot(const Keys& other) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < 4 * kHeldVectors; i++) sums[i % 4] = fmaf(v[i], other.v[i], sums[i % 4]);
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
#pragma unroll
    for (int mask = kColumnLanes / 2; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    return sum;
  }

  float v[4 * kHeldVectors];
};

// What one column needs of a mixed row.
struct ColumnInputs {
  DEVICE_INLINE void load(const DeltaShape& s, const float* mixed, int column) {
    const int head = column / s.value_size, first = s.key_head_of(head) * s.key_size;
    query.load(mixed + first, s.key_size), key.load(mixed + s.keys() + first, s.key_size);
    value = mixed[2 * s.keys() + column];
    beta = mixed[s.channels() + head], alpha = mixed[s.channels() + s.value_heads + head];
  }

  DEVICE_INLINE void apply_to(Keys& state) const {
    const float change = beta * fmaf(-alpha, state.dot(key), value);
#pragma unroll
    for (int i = 0; i < 4 * kHeldVectors; i++) state.v[i] = fmaf(key.v[i], change, alpha * state.v[i]);
  }

  Keys query, key;
  float value, beta, alpha;
};

// One channel's values in the last rows.
struct History {
  DEVICE_INLINE void load(const DeltaShape& s, const float* layer, int channel) {
#pragma unroll
    for (int i = 0; i < kHistory; i++) v[i] = layer[s.matrix_floats() + i * s.channels() + channel];
  }
  DEVICE_INLINE void store(const DeltaShape& s, float* layer, int channel) const {
#pragma unroll
    for (int i = 0; i < kHistory; i++) layer[s.matrix_floats() + i * s.channels() + channel] = v[i];
  }
  DEVICE_INLINE void push(float value) {
#pragma unroll
    for (int i = 0; i < kHistory; i++) v[i] = i + 1 < kHistory ? v[(i + 1) % kHistory] : value;
  }

  float v[kHistory];
};

// The first blocks of both kernels below take the columns, and the others a channel's history to each thread.
constexpr int column_blocks(const DeltaShape& s) { return s.values() / kBlockColumns; }
int all_blocks(const DeltaShape& s) { return column_blocks(s) + ceil_div(s.channels(), kThreads); }
DEVICE_INLINE int own_column() { return blockIdx.x * kBlockColumns + threadIdx.x / kColumnLanes; }
DEVICE_INLINE int own_channel(const DeltaShape& s) {
  return (static_cast<int>(blockIdx.x) - column_blocks(s)) * kThreads + static_cast<int>(threadIdx.x);
}

struct RecurArgs : DeltaArgs {
  const StepSegment* segments;
};

__global__ void __launch_bounds__(kThreads) recur_kernel(RecurArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const DeltaShape& s = a.states.shape;
  const int first = a.segments[blockIdx.y].first_row, end = first + a.segments[blockIdx.y].rows;
  if (first == end) return;
  float* own = a.states.layer_of(a.rows[first].state, a.layer);
  const auto keep = [&](int row, auto store) {
    if (a.rows[row].is_last_certain) store(own);
    if (const StateId id = a.rows[row].snapshot; id != kNoState) store(a.states.layer_of(id, a.layer));
  };

  if (const int channel = own_channel(s); channel >= 0) {
    if (channel >= s.channels()) return;
    History history;
    history.load(s, own, channel);
    for (int row = first; row < end; row++) {
      history.push(a.projected[static_cast<size_t>(row) * s.projected_width() + channel]);
      keep(row, [&](float* layer) { history.store(s, layer, channel); });
    }
    return;
  }
  const int column = own_column();
  Keys state;
  ColumnInputs next;
  state.load(own + column * s.key_size, s.key_size);
  next.load(s, a.mixed + static_cast<size_t>(first) * s.mixed_width(), column);
  for (int row = first; row < end; row++) {
    // Each row waits for the one before it, so its inputs are on their way meanwhile.
    const ColumnInputs inputs = next;
    next.load(s, a.mixed + static_cast<size_t>(min(row + 1, end - 1)) * s.mixed_width(), column);
    inputs.apply_to(state);
    const float result = state.dot(inputs.query);
    if (threadIdx.x % kColumnLanes == 0) a.results[static_cast<size_t>(row) * s.values() + column] = result;
    keep(row, [&](float* layer) { state.store(layer + column * s.key_size, s.key_size); });
  }
}

__global__ void __launch_bounds__(kThreads, 1) replay_kernel(ReplayArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const DeltaShape& s = a.states.shape;
  const int layer = blockIdx.y, end = a.first_row + a.rows;
  float* own = a.states.layer_of(a.id, layer);
  if (const int channel = own_channel(s); channel >= 0) {
    if (channel >= s.channels()) return;
    History history;
    history.load(s, own, channel);
    for (int row = a.first_row; row < end; row++)
      history.push(a.states.journal_row(layer, row)[s.mixed_width() + channel]);
    return history.store(s, own, channel);
  }
  const int column = own_column();
  Keys state;
  state.load(own + column * s.key_size, s.key_size);
  for (int row = a.first_row; row < end; row++) {
    ColumnInputs inputs;
    inputs.load(s, a.states.journal_row(layer, row), column);
    inputs.apply_to(state);
  }
  state.store(own + column * s.key_size, s.key_size);
}

// A warp for each block of the operand, which holds whole heads.
__global__ void __launch_bounds__(32) gate_kernel(DeltaArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const DeltaShape& s = a.states.shape;
  const int at = blockIdx.x * kBlock + 8 * threadIdx.x;
  const size_t row = blockIdx.y;
  const bool is_used = at < s.values() && a.rows[row].position >= 0;
  float v[8] = {}, squares = 0;
  if (is_used) load8(v, a.results + row * s.values() + at);
#pragma unroll
  for (const float value : v) squares = fmaf(value, value, squares);
  for (int mask = s.value_size / 16; mask > 0; mask /= 2) squares += shuffle_xor(squares, mask);
  const float scale = 1 / sqrtf(squares / static_cast<float>(s.value_size) + a.epsilon);
  if (is_used) {
    const float* gates = a.projected + row * s.projected_width() + s.channels() + at;
#pragma unroll
    for (int i = 0; i < 8; i++) v[i] *= scale * a.norm[at % s.value_size + i] * silu(gates[i]);
  }
  store_block(v, a.output, blockIdx.y, blockIdx.x);
}

}  // namespace

void launch_mix(const Stream& stream, const DeltaArgs& args, int rows) {
  stream.launch(mix_kernel, dim3(ceil_div(32 * args.states.shape.heads(), kThreads), rows), kThreads, args);
}

void launch_recur(const Stream& stream, const DeltaArgs& args, const SegmentList& list) {
  stream.launch(recur_kernel, dim3(all_blocks(args.states.shape), list.count), kThreads,
                RecurArgs{args, list.segments});
}

void launch_gate(const Stream& stream, const DeltaArgs& args, int rows) {
  stream.launch(gate_kernel, dim3(args.output.blocks, rows), 32, args);
}

void launch_replay(const Stream& stream, const ReplayArgs& args) {
  stream.launch(replay_kernel, dim3(all_blocks(args.states.shape), args.states.layers), kThreads, args);
}

}  // namespace rekindle::cuda
