// Checks and launches products, dense or by experts.
#pragma once
#include "device/cuda/kernels/routing.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {

// The rows that a product works on: tokens, or the slots of experts.
struct MatmulRows {
  int count;
  int experts = 1;
  const SlotTile* slot_tiles = nullptr;
  int slots_per_tile = 0;
};

void multiply(const Stream& stream, const CudaSwitches& switches, std::span<const Projection> parts,
              const Operand& input, Floats& output, const MatmulRows& rows);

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
