#include "device/cuda/state_store.h"

#include <algorithm>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {

CudaStateStore::CudaStateStore(const Stream& stream, const StateShape& whole, StateCounts counts, int first_layer,
                               int layers, const CudaStateStore* sibling)
    : StateStore({whole.layer, layers, whole.journal_rows}, counts),
      stream_(stream),
      whole_(whole),
      first_layer_(first_layer),
      memory_(shape.state_bytes() * counts.running + shape.journal_bytes()),
      snapshots_(sibling != nullptr
                     ? sibling->snapshots_
                     : std::make_shared<PinnedMemory>(std::max<size_t>(whole.state_bytes() * counts.snapshots, 1))) {
  require(static_cast<bool>(CardProfile::supports_delta_net(shape.layer)), "there is no kernel for a DeltaNet's heads");
}

StateView CudaStateStore::view() const {
  auto* running = memory_.as<float>();
  float* journal = running + counts.running * (shape.state_bytes() / sizeof(float));
  float* snapshots = snapshots_->as<float>() + (counts.snapshots > 0 ? first_layer_ * shape.layer.layer_floats() : 0);
  return {shape.layer, shape.layers, whole_.layers, shape.journal_rows, counts.running, running, snapshots, journal};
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
  float* first = state(id, counts.running, counts.total()) - first_layer_ * shape.layer.layer_floats();
  return {reinterpret_cast<std::byte*>(first), whole_.state_bytes()};
}

void CudaStateStore::run(const DeltaNetOp& op, CudaProgram& program) const {
  const StepView& step = program.step();
  const DeltaShape& s = shape.layer;
  const int rows = step.row_count, layer = op.layer - first_layer_;
  require(layer >= 0 && layer < shape.layers, "a DeltaNet's layer is outside the store");
  program.limit_states(*this);
  DeltaArgs args{.states = view(),
                 .layer = layer,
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
