#include "device/cuda/host_access.h"

#include "device/cuda/expert_cache.h"
#include "device/cuda/kernels/rows.h"
#include "device/cuda/state_store.h"

namespace rekindle::cuda {

Spill& CudaHostAccess::spill() const {
  require(spill_ != nullptr, "the device was not prepared for weights in host memory");
  return *spill_;
}

std::unique_ptr<Matrix> CudaHostAccess::load_host_table(const MatrixSource& source) {
  std::unique_ptr<Matrix> matrix = uploader_.load_on_host(converted(source, stored_with_grids(source.type)));
  // The file's pages would be a second copy in the same memory.
  if (source.drop_cache) source.drop_cache();
  return matrix;
}

std::unique_ptr<Matrix> CudaHostAccess::load_host_matrix(const MatrixSource& source) {
  std::unique_ptr<Matrix> matrix = load_host_table(source);
  spill().note_matrix(*matrix);
  return matrix;
}

std::unique_ptr<ExpertCache> CudaHostAccess::make_expert_cache(Projection gate, Projection up, Projection down,
                                                               int experts, int frames) {
  stream_.select();
  return std::make_unique<CudaExpertCache>(spill(), uploader_, std::array{gate, up, down}, experts, frames);
}

std::unique_ptr<Floats> CudaHostAccess::make_shared_floats(int rows, int width) {
  stream_.select();
  return std::make_unique<CudaFloats>(stream_, rows, width, CudaFloats::Home::kHost);
}

void CudaHostAccess::copy(const Floats& from, Floats& to) {
  require(running_ != nullptr, "an operation was called outside a program");
  const int rows = running_->step().row_count, width = to.width;
  launch_copy_rows(stream_, {rows_of(from, rows, width), nullptr, rows_of(to, rows, width), width, width}, rows);
}

void CudaHostAccess::follow(HostAccess& other) {
  auto& ahead = static_cast<CudaHostAccess&>(other);
  ahead.stream_.mark(ahead.reached_);
  stream_.follow(ahead.reached_);
}

std::unique_ptr<StateStore> CudaHostAccess::make_state_part(const StateShape& shape, StateCounts counts,
                                                            int first_layer, int layers, const StateStore* sibling) {
  stream_.select();
  return std::make_unique<CudaStateStore>(stream_, shape, counts, first_layer, layers,
                                          static_cast<const CudaStateStore*>(sibling));
}

}  // namespace rekindle::cuda
