// One layer's experts in host memory, and the frames on the card that hold the most recently used.
//
// Each layer has frames of its own, since one LRU for all never hits when it is smaller than what a token reads.
#pragma once
#include "device/cuda/matrix.h"
#include "device/cuda/spill.h"

namespace rekindle::cuda {

class CudaExpertCache final : public ExpertCache {
 public:
  // The projections are gate, up and down.
  CudaExpertCache(Spill& spill, Uploader& uploader, const std::array<Projection, 3>& projections, int experts,
                  int frames);

  // Fetches the routed experts that have no frame, or starts the CPU on them. Returns the table of their addresses.
  const std::byte* const* bring(const RoutingArgs& routed);
  [[nodiscard]] const std::array<FetchedPart, 3>& parts() const { return parts_; }
  // Waits for the CPU, and puts its results into their slots.
  void collect(const RoutingArgs& routed, const CudaFloats& results);

 private:
  [[nodiscard]] float fetched_share(const RoutingArgs& routed) const;
  [[nodiscard]] TwinMatrix for_twin(int part) const;

  Spill& spill_;
  const std::array<Projection, 3> projections_;
  const int experts_, frame_count_;
  std::array<FetchedPart, 3> parts_{};
  std::array<size_t, 3> part_bytes_{};  // of one expert
  size_t frame_bytes_ = 0;
  std::array<std::vector<float>, 3> biases_;  // for the CPU
  std::shared_ptr<std::byte> frames_;
  DeviceMemory tables_;
};

}  // namespace rekindle::cuda
