// Checks and launches the two operations of attention.
#pragma once
#include "device/cuda/card.h"
#include "device/cuda/program.h"

namespace rekindle::cuda {

void store_kv(const Stream& stream, CudaProgram& program, const StoreKvOp& op);
void attend(const Stream& stream, const Card& card, CudaProgram& program, const AttendOp& op);

}  // namespace rekindle::cuda
