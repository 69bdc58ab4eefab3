// Recurrent states in main memory. Each back end lays out the matrices in its own way.
#pragma once
#include "device/host/host_device.h"

namespace rekindle {

class HostStateStore : public StateStore {
 public:
  HostStateStore(ThreadPool& pool, const StateShape& shape, StateCounts counts);

  void clear(StateId id) override;
  void copy(StateId from, StateId to) override;
  std::span<std::byte> snapshot_bytes(StateId id) override { return {bytes(id), shape.state_bytes()}; }

  virtual void run(const DeltaNetOp& op, const Batch& batch) = 0;

 protected:
  [[nodiscard]] float* matrices(StateId id, int layer) const {
    return reinterpret_cast<float*>(bytes(id)) + layer * shape.layer.layer_floats();
  }
  // Row 0 is the oldest.
  [[nodiscard]] float* history(StateId id, int layer, int row = 0) const {
    return matrices(id, layer) + shape.layer.matrix_floats() + static_cast<size_t>(row) * shape.layer.channels();
  }
  [[nodiscard]] float* journal(int layer, int row) const { return journal_.row(layer * shape.journal_rows + row); }
  [[nodiscard]] int journal_stride() const { return journal_.stride; }

  ThreadPool& pool_;

 private:
  [[nodiscard]] std::byte* bytes(StateId id) const { return memory_.data() + id * shape.state_bytes(); }
  void in_pieces(const std::function<void(size_t offset, size_t count)>& work);

  MappedMemory memory_;
  HostFloats journal_;
};

}  // namespace rekindle
