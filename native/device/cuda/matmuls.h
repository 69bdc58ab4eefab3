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
  const std::byte* const* frames = nullptr;  // of each expert, if they have been fetched
};

// Where the card finds a matrix that has been fetched.
struct FetchedPart {
  const std::byte* tiles;  // null with frames
  uint32_t frame_offset;
  int rows;  // the first ones, which the card computes
};

// `fetched` has an entry for each part if they are in host memory.
void multiply(const Stream& stream, const CudaSwitches& switches, std::span<const Projection> parts,
              const Operand& input, Floats& output, const MatmulRows& rows, std::span<const FetchedPart> fetched = {});

}  // namespace rekindle::cuda
