// Routes a batch's rows to their experts, and mixes the results.
#pragma once
#include "device/cuda/matmuls.h"

namespace rekindle::cuda {

class CudaExperts final : public ExpertSpace {
 public:
  CudaExperts(const Stream& stream, const CudaSwitches& switches, const ExpertShape& shape, int rows,
              std::span<const WeightType> input_readers, std::span<const WeightType> gated_readers);

  void run(const ExpertsOp& op, const StepView& step);

 private:
  [[nodiscard]] MatmulRows slots_for(int rows) const;

  const Stream& stream_;
  CudaSwitches switches_;
  int rows_;
  int slot_count_;
  DeviceMemory experts_, shares_, slots_, tiles_;
  CudaOperand input_, gated_;
  CudaFloats gate_up_, results_;
};

}  // namespace rekindle::cuda
