// Divides the attention of a packed batch among threads.
#pragma once
#include <vector>

#include "device/cpu/kernels.h"
#include "device/host/host_device.h"

namespace rekindle::cpu {

class PagedAttention {
 public:
  PagedAttention(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  void run(const AttendOp& op, const Batch& batch);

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

  void plan(const AttendOp& op, const Batch& batch);
  template <class Consume>
  void attend(const AttendOp& op, const Task& task, Consume consume) const;
  void run_whole(const AttendOp& op);
  void run_split(const AttendOp& op);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Task> tasks_;
  std::vector<Task> pieces_;
  std::vector<SoftmaxPart> parts_;
  std::vector<float> sums_;
};

}  // namespace rekindle::cpu
