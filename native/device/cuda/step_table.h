// Lays a batch out for the kernels, and sends it to the device in one copy.
#pragma once
#include <compare>
#include <vector>

#include "device/cuda/kernels/step.h"
#include "device/cuda/runtime.h"

namespace rekindle::cuda {

// All that a step's launches depend on. Each number may be a bound, and the rest is padding.
struct StepShape {
  struct Segments {
    int count = 0;
    int most_rows = 0;
    int most_parts = 0;
    auto operator<=>(const Segments&) const = default;
  };

  int rows = 0;
  int scored_rows = 0;
  Segments short_segments;  // a block for each chunk of keys
  Segments long_segments;   // a block walks all chunks
  auto operator<=>(const StepShape&) const = default;
};

class StepTable {
 public:
  explicit StepTable(const BatchLimits& limits);

  // Checks the batch against the limits, and returns its exact shape.
  StepShape plan(const Batch& batch);
  // Sends the batch that was planned last, padded to `shape`. Equal shapes give equal views.
  StepView send(const Stream& stream, const Batch& batch, const StepShape& shape);

  // The most partial results that one head leaves in one step.
  [[nodiscard]] int part_capacity() const { return limits_.rows + split_parts_; }

 private:
  struct Layout {
    size_t short_segments, long_segments, scored_rows, tables;  // in bytes, after the rows
  };
  static Layout layout_of(const StepShape& shape);
  void check(const Batch& batch) const;

  BatchLimits limits_;
  int split_parts_;
  std::vector<StepSegment> short_segments_;
  std::vector<StepSegment> long_segments_;
  std::vector<int> tables_;
  Staging staging_;
  DeviceMemory memory_;
};

}  // namespace rekindle::cuda
