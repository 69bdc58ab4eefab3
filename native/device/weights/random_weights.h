// Seeded weights of any type, for the self-check, tests and benchmarks.
#pragma once
#include <cstdint>
#include <vector>

#include "device/weights/weight_type.h"

namespace rekindle {

// Every code occurs, and the weights have a mean near 0 and about this spread. Rows are made on demand.
MatrixSource random_matrix(WeightType type, int rows, int columns, uint64_t seed, float spread);

// Uniform between -1 and 1.
std::vector<float> random_floats(size_t count, uint64_t seed);

}  // namespace rekindle
