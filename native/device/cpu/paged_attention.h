// Divides the attention of a packed batch among threads.
#pragma once
#include <vector>

#include "device/cpu/kernels.h"
#include "device/host/host_device.h"

namespace rekindle::cpu {

class PagedAttention {
 public:
  PagedAttention(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  void begin_batch() { angles_of_ = nullptr; }
  void run(const AttentionOp& op, const Batch& batch);

 private:
  // Up to kMaxQueryRows of a segment's (token, query head) pairs that share a KV head, against some chunks.
  struct Task {
    const Segment* segment;
    int kv_head;
    int first_query;
    int queries;
    int first_chunk;
    int end_chunk;
    size_t first_part = 0;  // where a task that has only some of the chunks leaves its results
  };
  class Merger;

  void compute_angles(const HostRope& rope, const Batch& batch);
  void keep(const float* values, const HostKvVector& place) const;
  void rotate_and_store(const AttentionOp& op, const Segment& segment, int kv_head, int first, int end) const;
  void plan(const AttentionOp& op, const Batch& batch);
  template <class Consume>
  void attend(const AttentionOp& op, const Task& task, Consume consume) const;
  void run_whole(const AttentionOp& op);
  void run_split(const AttentionOp& op);

  const Kernels& kernels_;
  ThreadPool& pool_;
  const HostRope* angles_of_ = nullptr;
  std::vector<float> angles_;
  std::vector<Task> tasks_;
  std::vector<Task> pieces_;
  std::vector<SoftmaxPart> parts_;
  std::vector<float> sums_;
};

}  // namespace rekindle::cpu
