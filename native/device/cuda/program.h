// Runs a program's operations on a batch, or replays the graph that they left for a batch of its shape.
#pragma once
#include <functional>
#include <limits>
#include <map>

#include "device/cuda/step_table.h"
#include "device/device.h"

namespace rekindle::cuda {

class CudaProgram final : public Program {
 public:
  // While `operations` runs, `running` points at this program: that is how the device finds the step.
  CudaProgram(const Stream& stream, CudaProgram*& running, const BatchLimits& limits, bool graphs,
              std::function<void()> operations);

  void run(const Batch& batch) override;

  // The rest is for the operations.
  [[nodiscard]] const StepView& step() const { return step_; }

  // Ids from these counts up are refused, in this batch and in those that a graph will serve.
  void limit_tokens(int count);
  void limit_positions(int count);
  void limit_pages(int page_group, int count);

  struct AttentionScratch {
    uint16_t* queries;
    void* partials;
  };
  AttentionScratch attention_scratch(int heads, int head_size);

 private:
  struct CachedGraph {
    Graph graph;
    uint64_t last_run;
  };

  [[nodiscard]] bool suits_graph(const StepShape& shape) const;
  [[nodiscard]] StepShape rounded_up(const StepShape& shape) const;
  const Graph& graph_for(const StepShape& shape);
  void call_operations();
  void tighten(int& limit, int count);
  void check_ids() const;

  const Stream& stream_;
  CudaProgram*& running_;
  BatchLimits limits_;
  bool uses_graphs_;
  std::function<void()> operations_;
  StepTable table_;
  const Batch* batch_ = nullptr;
  StepView step_{};
  int token_limit_ = std::numeric_limits<int>::max();
  int position_limit_ = std::numeric_limits<int>::max();
  std::vector<int> page_limits_;
  DeviceMemory queries_;
  DeviceMemory partials_;
  std::map<StepShape, CachedGraph> graphs_;
  uint64_t runs_ = 0;
};

}  // namespace rekindle::cuda
