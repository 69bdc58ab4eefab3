// A tower's operations in plain loops. They are the reference, and the CPU back end replaces the three slow parts.
#pragma once
#include <array>

#include "device/host/host_device.h"
#include "device/tower_ops.h"

namespace rekindle {

// Heads are padded with zeros to whole vectors.
struct HostPatchStore final : PatchStore {
  explicit HostPatchStore(const PatchShape& shape) : shape(shape), pages(page_shape(shape), pages_for(shape.patches)) {}
  static KvShape page_shape(const PatchShape& shape) { return {1, shape.heads, (shape.head_size + 15) / 16 * 16}; }

  const PatchShape shape;
  HostKvStore pages;
};

class HostTowerOps : public TowerOps {
 public:
  explicit HostTowerOps(ThreadPool& pool) : pool_(pool) {}

  std::unique_ptr<PatchStore> make_store(const PatchShape& shape) override;
  void add(const Floats& delta, Floats& stream, RowRange rows) override;
  void layer_norm(const LayerNormOp& op) override;
  void activate(const ActivateOp& op) override;
  void clamp(Floats& values, int rows, Bounds bounds) override;
  void store(const StorePatchesOp& op) override;
  void attend(const AttendPatchesOp& op) override;

 protected:
  static constexpr int kMaxHead = 128;
  using Head = std::array<float, kMaxHead>;

  // One head of a row, rotated, with zeros behind it.
  static Head rotated_head(const Floats& rows, int row, int head, int size, const PatchRotation& rotation);
  virtual void gelu(const float* values, int count, TowerActivation activation, float* out) const;
  virtual void to_halves(const float* values, int count, uint16_t* out) const;
  ThreadPool& pool() { return pool_; }

 private:
  ThreadPool& pool_;
};

}  // namespace rekindle
