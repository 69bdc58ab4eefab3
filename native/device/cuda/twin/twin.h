// The card's twin on the CPU. It multiplies tiles that lie in host memory, and gives the bits that the card would.
#pragma once
#include <array>
#include <compare>
#include <memory>
#include <variant>

#include "device/cuda/kernels/tiles.h"
#include "device/ops.h"
#include "host/thread_pool.h"

namespace rekindle::cuda {

// Whole strips of a matrix, as `repack_strip` lays them out. The last strip may be partly filled.
struct TwinMatrix {
  const std::byte* tiles = nullptr;
  WeightType type = WeightType::F32;
  int rows = 0;  // with experts: of one expert, and `tiles` and `bias` hold those of all
  int columns = 0;
  const float* bias = nullptr;

  auto operator<=>(const TwinMatrix&) const = default;
};

// A copy of an operand's first rows, in the forms that the job's matrices read.
struct TwinInput {
  const CoarseInput* coarse = nullptr;
  const FineInput* fine = nullptr;
  int rows = 0;

  auto operator<=>(const TwinInput&) const = default;
};

// The results of the parts lie side by side, and fill a row of `output`. Unused parts have no rows.
struct DenseJob {
  std::array<TwinMatrix, kMaxProjections> parts;
  TwinInput input;
  float* output;

  auto operator<=>(const DenseJob&) const = default;
};

// Choice i belongs to row i / used. Row i of `results` becomes down(glu(gate, up)) of its expert, unless that is
// negative.
struct ExpertsJob {
  TwinMatrix gate, up, down;
  TwinInput input;
  int used;
  Activation activation;
  SwigluClamp clamp;
  const int* experts;  // of each choice; they are read when the job starts
  float* results;

  auto operator<=>(const ExpertsJob&) const = default;
};

using TwinJob = std::variant<DenseJob, ExpertsJob>;

struct TwinKernels;

class Twin {
 public:
  // Nobody else may use the pool between `start` and `wait`.
  explicit Twin(ThreadPool& pool);
  // With one of `supported_twin_kernels`, and not the fastest.
  Twin(ThreadPool& pool, const TwinKernels& kernels);
  Twin(const Twin&) = delete;
  Twin& operator=(const Twin&) = delete;
  ~Twin();

  // False for floats, which tensor cores round in their own way, and where this CPU has no fast kernel for the type.
  static bool runs(WeightType type);

  // These two are for the driver's thread, so they call no CUDA and never throw. One job runs at a time, and it lives
  // until `wait` returns. After a failure its results are NaN, which fails the step's requests.
  void start(const TwinJob& job) noexcept;
  void wait() noexcept;

  // Of weights, by all jobs so far. Any thread may ask.
  [[nodiscard]] uint64_t read_bytes() const;

 private:
  class Worker;
  std::unique_ptr<Worker> worker_;
};

}  // namespace rekindle::cuda
