// What all of a card's weights in host memory share: a staging area, the CPU's twin, and the split of work between
// them.
#pragma once
#include <optional>
#include <set>

#include "device/cuda/kernels/fetch.h"
#include "device/cuda/matmuls.h"
#include "device/cuda/twin/twin.h"
#include "device/host_access.h"

namespace rekindle::cuda {

// In a larger step the CPU is bound by its arithmetic, and could take too little to matter.
inline constexpr int kMaxTwinRows = 256;

class Spill {
 public:
  // With no threads there is no twin. With no `fixed_share`, the card fetches everything until the rates are measured.
  Spill(const Stream& stream, const Card& card, const ModelNeeds& needs, int twin_threads,
        std::optional<float> fixed_share);

  // The rates are measured on the first matrices, which must live until then.
  void note_matrix(const Matrix& matrix);
  double measure_rates();
  [[nodiscard]] Traffic traffic() const;

  // The card fetches and multiplies the first rows of each part, and the CPU multiplies the others.
  void multiply(std::span<const Projection> parts, const Operand& input, Floats& output, int rows);

  // The rest is for caches of experts.
  [[nodiscard]] const Stream& stream() const { return stream_; }
  [[nodiscard]] std::byte* staging(size_t bytes) const;
  [[nodiscard]] Admissions* admissions() const { return admissions_.as<Admissions>(); }
  [[nodiscard]] TrafficView traffic_view() const {
    return {totals_.as<TrafficCounts>(), published_.as<TrafficCounts>()};
  }
  // The share of these weights that the card should fetch, in a step where each is multiplied by `tokens` of the rows.
  // The step is expected to need this many bytes of them.
  [[nodiscard]] float fetched_share(std::span<const Projection> parts, int rows, double tokens, double bytes) const;
  void fetch(FetchArgs args) const;

  // Queues a copy of the first rows, in the forms that the parts read.
  TwinInput send(const OperandView& input, std::span<const Projection> parts, int rows) const;
  [[nodiscard]] int* twin_choices() const { return choices_.as<int>(); }
  [[nodiscard]] float* twin_results(size_t count) const;
  // The card goes on with its own work between the two.
  void start_twin(const TwinJob& job);
  void wait_for_twin();

 private:
  // In bytes of weights a second.
  struct Rates {
    double bus = 0;
    double memory = 0;      // as the twin reads it for one token
    double arithmetic = 0;  // the twin's rate for many tokens, times their number
  };

  [[nodiscard]] double time_bus() const;
  double time_twin(int tokens);

  const Stream& stream_;
  const Card& card_;
  const std::optional<float> fixed_share_;
  Rates rates_;
  std::vector<const Matrix*> samples_;
  size_t sampled_bytes_ = 0;
  uint64_t timed_bytes_ = 0;  // that the twin read while it was measured
  ThreadPool pool_;
  std::optional<Twin> twin_;
  // A graph keeps the address of its jobs. Equal jobs are one entry, so there are only as many as shapes of steps.
  std::set<std::pair<Twin*, TwinJob>> jobs_;
  // They come last, so that freeing them waits for the card while the twin and its jobs still live.
  DeviceMemory staging_, admissions_, totals_;
  PinnedMemory published_, coarse_, fine_, choices_, results_;
};

}  // namespace rekindle::cuda
