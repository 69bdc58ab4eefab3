// The Gated DeltaNet in three kernels: mix the channels, run the recurrence, and gate the results.
#pragma once
#include "device/cuda/kernels/step.h"
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"
#include "device/delta_net.h"

namespace rekindle::cuda {

// A matrix is [value][key]. Snapshots lie in pinned memory, which kernels reach over the bus.
struct StateView {
  DeltaShape shape;
  int layers;           // on this card
  int snapshot_layers;  // on all cards; `snapshots` points at the first of this one
  int journal_rows;
  int running_count;
  float *running, *snapshots, *journal;

  [[nodiscard]] constexpr float* layer_of(StateId id, int layer) const {
    const bool runs = id < running_count;
    const size_t before =
        runs ? static_cast<size_t>(id) * layers : static_cast<size_t>(id - running_count) * snapshot_layers;
    return (runs ? running : snapshots) + (before + layer) * shape.layer_floats();
  }
  [[nodiscard]] constexpr float* journal_row(int layer, int row) const {
    return journal + (static_cast<size_t>(layer) * journal_rows + row) * shape.journal_width();
  }
};

struct DeltaArgs {
  StateView states;
  int layer;
  const StepRow* rows;
  const float* projected;
  const float* taps[kConvTaps];
  const float *decay, *decay_bias, *norm;
  float epsilon;
  float *mixed, *results;
  OperandView output;
};
void launch_mix(const Stream& stream, const DeltaArgs& args, int rows);
void launch_recur(const Stream& stream, const DeltaArgs& args, const SegmentList& list);
void launch_gate(const Stream& stream, const DeltaArgs& args, int rows);

// For all layers at once.
struct ReplayArgs {
  StateView states;
  StateId id;
  int first_row;
  int rows;
};
void launch_replay(const Stream& stream, const ReplayArgs& args);

}  // namespace rekindle::cuda
