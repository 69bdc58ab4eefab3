#include "device/cuda/state_store.h"

#include <algorithm>
#include <bit>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {

Support CudaStateStore::supports(const DeltaShape& shape) {
  const auto values = static_cast<unsigned>(shape.value_size);
  if (shape.key_size % 16 == 0 && shape.key_size <= kMaxKeySize && std::has_single_bit(values) && values >= 16 &&
      values <= kBlock) {
    return {};
  }
  return {
      "the CUDA back end runs keys of a multiple of 16 up to 128, and values of a power of two from 16 to 256, "
      "and these have " +
      std::to_string(shape.key_size) + " and " + std::to_string(values) + ": pass --device cpu"};
}

CudaStateStore::CudaStateStore(const Stream& stream, const StateShape& shape, StateCounts counts)
    : StateStore(shape, counts),
      stream_(stream),
      memory_(shape.state_bytes() * counts.running + shape.journal_bytes()),
      snapshots_(std::max<size_t>(shape.state_bytes() * counts.snapshots, 1)) {
  require(static_cast<bool>(supports(shape.layer)), "there is no kernel for a DeltaNet's heads");
}

StateView CudaStateStore::view() const {
  auto* running = memory_.as<float>();
  float* journal = running + counts.running * (shape.state_bytes() / sizeof(float));
  return {shape.layer, shape.layers, shape.journal_rows, counts.running, running, snapshots_.as<float>(), journal};
}

float* CudaStateStore::state(StateId id, int least, int end) const {
  require(id >= least && id < end, "a state is outside the store");
  return view().layer_of(id, 0);
}

void CudaStateStore::clear(StateId id) { stream_.zero(state(id, 0, counts.running), shape.state_bytes()); }

void CudaStateStore::copy(StateId from, StateId to) {
  const size_t count = shape.state_bytes() / shape.layers / sizeof(uint4);
  launch_copy_page(stream_,
                   {reinterpret_cast<const uint4*>(state(from, 0, counts.total())),
                    reinterpret_cast<uint4*>(state(to, 0, counts.total())), count, count, static_cast<int>(count)},
                   shape.layers);
}

void CudaStateStore::replay(StateId id, int first_row, int rows) {
  require(id >= 0 && id < counts.running && first_row >= 0 && first_row + rows <= shape.journal_rows,
          "a replay is outside the store");
  launch_replay(stream_, {view(), id, first_row, rows});
}

std::span<std::byte> CudaStateStore::snapshot_bytes(StateId id) {
  stream_.wait();
  return {reinterpret_cast<std::byte*>(state(id, counts.running, counts.total())), shape.state_bytes()};
}

void CudaStateStore::run(const DeltaNetOp& op, CudaProgram& program) const {
  const StepView& step = program.step();
  const DeltaShape& s = shape.layer;
  const int rows = step.row_count;
  require(op.layer >= 0 && op.layer < shape.layers, "a DeltaNet's layer is outside the store");
  program.limit_states(*this);
  DeltaArgs args{.states = view(),
                 .layer = op.layer,
                 .rows = step.rows,
                 .projected = rows_of(op.projected, rows, s.projected_width()),
                 .decay = rows_of(op.decay, 1, s.value_heads),
                 .decay_bias = rows_of(op.decay_bias, 1, s.value_heads),
                 .norm = rows_of(op.norm, 1, s.value_size),
                 .epsilon = op.epsilon,
                 .mixed = rows_of(op.mixed, rows, s.mixed_width()),
                 .results = rows_of(op.results, rows, s.values()),
                 .output = view_of(op.output, rows, s.values())};
  for (int tap = 0; tap < kConvTaps; tap++) args.taps[tap] = rows_of(*op.taps[tap], 1, s.channels());
  launch_mix(stream_, args, rows);
  for (const SegmentList& list : step.lists) {
    if (list.count > 0) launch_recur(stream_, args, list);
  }
  launch_gate(stream_, args, rows);
}

}  // namespace rekindle::cuda
