// Recurrent states: those of running sequences on the card, and snapshots in pinned memory.
#pragma once
#include "device/cuda/kernels/delta_net.h"
#include "device/cuda/program.h"

namespace rekindle::cuda {

class CudaStateStore final : public StateStore {
 public:
  // Its own shape has only these layers of the `whole`. It shares the snapshots of a `sibling`, which may be null.
  CudaStateStore(const Stream& stream, const StateShape& whole, StateCounts counts, int first_layer, int layers,
                 const CudaStateStore* sibling);

  void clear(StateId id) override;
  void copy(StateId from, StateId to) override;
  void replay(StateId id, int first_row, int rows) override;
  std::span<std::byte> snapshot_bytes(StateId id) override;

  void run(const DeltaNetOp& op, CudaProgram& program) const;

 private:
  [[nodiscard]] StateView view() const;
  [[nodiscard]] float* state(StateId id, int least, int end) const;

  const Stream& stream_;
  const StateShape whole_;
  const int first_layer_;
  DeviceMemory memory_;  // the running states, then the journal
  std::shared_ptr<PinnedMemory> snapshots_;
};

}  // namespace rekindle::cuda
