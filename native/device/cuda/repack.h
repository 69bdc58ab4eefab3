// From the file's rows to weight tiles.
#pragma once
#include <cstddef>

#include "device/weights/weight_type.h"

namespace rekindle::cuda {

// A strip is the tiles of 16 rows.
size_t strip_bytes(WeightType type, int columns);

// Packs at most 16 rows, and pads with zero weights. `strip` is aligned to 16 bytes.
void repack_strip(WeightType type, const std::byte* rows, int row_count, int columns, std::byte* strip);

}  // namespace rekindle::cuda
