// Lays a batch out for the kernels, and sends it to the device in one copy.
#pragma once
#include <array>
#include <compare>
#include <optional>
#include <vector>

#include "device/cuda/kernels/step.h"
#include "device/cuda/profile.h"
#include "device/cuda/runtime.h"

namespace rekindle::cuda {

// All that a step's launches depend on. Each number may be a bound, and the rest is padding.
struct StepShape {
  struct Segments {
    int count = 0;
    int most_rows = 0;
    int most_chunks = 0;
    auto operator<=>(const Segments&) const = default;
  };

  int rows = 0;
  int scored_rows = 0;
  int round_chunks = 0;
  std::array<Segments, kSegmentKinds> segments{};
  auto operator<=>(const StepShape&) const = default;
};

class StepTable {
 public:
  StepTable(const BatchLimits& limits, const Card& card);

  // Checks the batch against the limits, and returns its exact shape.
  StepShape plan(const Batch& batch);
  // One of a few shapes that serve many decode steps. None for a step that gains nothing from a graph.
  [[nodiscard]] std::optional<StepShape> graph_shape(const StepShape& exact) const;
  // Sends the batch that was planned last, padded to `shape`. Equal shapes give equal views.
  StepView send(const Stream& stream, const Batch& batch, const StepShape& shape);

 private:
  void check(const Batch& batch) const;
  void sort_segments(std::vector<StepSegment> segments);
  [[nodiscard]] bool fills_the_chip(const StepSegment& segment) const;
  [[nodiscard]] int chunks_that_fit(int most_chunks) const;
  void assign_parts(int round_chunks);

  BatchLimits limits_;
  int multiprocessors_;
  bool splits_prompts_;
  std::array<std::vector<StepSegment>, kSegmentKinds> segments_;
  std::vector<int> tables_;
  Staging staging_;
  DeviceMemory memory_;
};

}  // namespace rekindle::cuda
