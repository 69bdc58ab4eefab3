// Norms and rotates the queries and keys of a packed batch, and stores its keys and values.
#pragma once
#include <map>
#include <vector>

#include "device/cpu/kernels.h"
#include "device/host/host_device.h"

namespace rekindle::cpu {

class KvWriter {
 public:
  KvWriter(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  void begin_batch() { angles_.clear(); }
  void run(const StoreKvOp& op, const Batch& batch);

 private:
  const float* angles_for(const HostRope& rope, const Batch& batch);
  void keep(const float* values, const HostKvVector& place) const;
  void rotate_and_store(const StoreKvOp& op, const float* angles, const Segment& segment, int kv_head, int first,
                        int end) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::map<const HostRope*, std::vector<float>> angles_;  // of the batch's rows, since many layers share a rope
};

}  // namespace rekindle::cpu
