// From the file's rows to weight tiles.
#pragma once
#include <cstddef>

#include "device/cuda/kernels/sizes.h"

namespace rekindle::cuda {

// Packs at most 16 rows into a strip of tiles, and pads with zero weights. `strip` is aligned to 16 bytes.
void repack_strip(WeightType type, const std::byte* rows, int row_count, int columns, std::byte* strip);

}  // namespace rekindle::cuda
