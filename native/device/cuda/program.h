// Runs a program's operations on a batch, or replays the graph that they left for a batch of its shape.
#pragma once
#include <functional>
#include <limits>

#include "device/cuda/graph_cache.h"
#include "device/device.h"

namespace rekindle::cuda {

// It allocates all that it needs when it is made.
class CudaProgram final : public Program {
 public:
  // While `operations` runs, `running` points at this program: that is how the device finds the step.
  // `graphs` is null for none.
  CudaProgram(const Stream& stream, CudaProgram*& running, const BatchLimits& limits, const Card& card,
              GraphCache* graphs, std::function<void()> operations);
  ~CudaProgram() override;

  void run(const Batch& batch) override;
  void run_once(const Batch& batch, const std::function<void()>& operations) override;

  // The rest is for the operations.
  [[nodiscard]] const StepView& step() const { return step_; }

  // Ids from these counts up are refused, in this batch and in those that a graph will serve.
  void limit_tokens(int count);
  void limit_positions(int count);
  void limit_pages(int page_group, int count);
  void limit_states(const StateStore& store);

  struct AttentionScratch {
    uint16_t* queries;
    void* partials;
  };
  [[nodiscard]] AttentionScratch attention_scratch(int heads, int head_size) const;

 private:
  StepShape plan(const Batch& batch);
  void call(const std::function<void()>& operations);
  void tighten(int& limit, int count);
  void check_ids() const;

  const Stream& stream_;
  CudaProgram*& running_;
  BatchLimits limits_;
  GraphCache* graphs_;
  std::function<void()> operations_;
  StepTable table_;
  const Batch* batch_ = nullptr;
  StepView step_{};
  int token_limit_ = std::numeric_limits<int>::max();
  int position_limit_ = std::numeric_limits<int>::max();
  std::vector<int> page_limits_;
  const StateStore* states_ = nullptr;
  DeviceMemory queries_;
  DeviceMemory partials_;
};

}  // namespace rekindle::cuda
