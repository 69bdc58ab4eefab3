// A card's use of host memory.
#pragma once
#include "device/cuda/matrix.h"
#include "device/cuda/program.h"
#include "device/cuda/spill.h"

namespace rekindle::cuda {

class CudaHostAccess final : public HostAccess {
 public:
  // `running` is the program whose operations are being called.
  CudaHostAccess(const Stream& stream, Uploader& uploader, CudaProgram* const& running)
      : stream_(stream), uploader_(uploader), running_(running) {}

  // Null for a model that spills nothing.
  void set_spill(std::unique_ptr<Spill> spill) { spill_ = std::move(spill); }
  [[nodiscard]] Spill& spill() const;

  std::unique_ptr<Matrix> load_host_table(const MatrixSource& source) override;
  std::unique_ptr<Matrix> load_host_matrix(const MatrixSource& source) override;
  std::unique_ptr<ExpertCache> make_expert_cache(Projection gate, Projection up, Projection down, int experts,
                                                 int frames) override;
  double measure_rates() override { return spill_ ? spill_->measure_rates() : 0; }
  [[nodiscard]] Traffic traffic() const override { return spill_ ? spill_->traffic() : Traffic{}; }

  std::unique_ptr<Floats> make_shared_floats(int rows, int width) override;
  void copy(const Floats& from, Floats& to) override;
  void follow(HostAccess& other) override;
  std::unique_ptr<StateStore> make_state_part(const StateShape& shape, StateCounts counts, int first_layer, int layers,
                                              const StateStore* sibling) override;

 private:
  const Stream& stream_;
  Uploader& uploader_;
  CudaProgram* const& running_;
  Event reached_;
  std::unique_ptr<Spill> spill_;
};

}  // namespace rekindle::cuda
