// Cuts the twin's jobs into tasks for the pool.
#pragma once
#include <atomic>
#include <vector>

#include "device/cuda/twin/kernels.h"
#include "device/cuda/twin/twin.h"

namespace rekindle::cuda {

// Its buffers grow to the largest job so far.
class JobRunner {
 public:
  JobRunner(ThreadPool& pool, const TwinKernels& kernels) : pool_(pool), kernels_(kernels) {}

  // After a failure the job's results are NaN.
  void run(const TwinJob& job) noexcept;
  [[nodiscard]] uint64_t read_bytes() const { return read_bytes_.load(std::memory_order_relaxed); }

 private:
  // One matrix, or one expert's rows of it, times some of `tokens_`.
  struct Product {
    TwinKernels::Multiply multiply;
    StripProduct whole;
    size_t strip_bytes;
    int task_rows;
    int first_task, end_task;  // counted over all of `products_`
  };

  void compute(const DenseJob& job);
  void compute(const ExpertsJob& job);
  void copy_rows(const TwinInput& input, std::span<const TwinMatrix> readers);
  [[nodiscard]] const InputBlock* copied_row(const TwinMatrix& reader, int row) const;
  void add_product(const TwinMatrix& matrix, int expert, std::span<const TwinToken> tokens, int first_output);
  template <class TokenOf>
  void add_experts(const TwinMatrix& matrix, std::vector<TwinToken>& tokens, const TokenOf& token_of);
  void run_products();

  struct Choice {
    int expert;
    int index;

    auto operator<=>(const Choice&) const = default;
  };

  ThreadPool& pool_;
  const TwinKernels& kernels_;
  std::array<std::vector<InputBlock>, 2> inputs_;               // by InputForm, as [row][block]
  std::array<std::vector<TwinToken>, kMaxProjections> tokens_;  // of each of the job's matrices
  std::vector<Product> products_;
  std::vector<Choice> choices_;  // sorted, so that each expert's weights are read once
  std::vector<float> gate_up_;   // these two have a row for each of `choices_`
  std::vector<InputBlock> gated_;
  std::atomic<uint64_t> read_bytes_{0};
};

}  // namespace rekindle::cuda
