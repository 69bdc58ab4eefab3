#include "model/vision/pooling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/parts/weights.h"

namespace rekindle {

void scale_to_unit(std::span<float> row, float epsilon) {
  const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  const auto scale = static_cast<float>(1 / std::sqrt(squares / static_cast<double>(row.size()) + epsilon));
  for (float& value : row) value *= scale;
}

Pooling::Pooling(const PoolingSpec& spec)
    : scale_(spec.scale),
      epsilon_(spec.epsilon),
      norm_gain_(read_floats(spec.norm_gain, 0, 1)),
      bias_(read_floats(spec.bias.value_or(constant_vector(0, spec.norm_gain.columns)), 0, 1)),
      gain_(read_floats(spec.gain.value_or(constant_vector(1, spec.norm_gain.columns)), 0, 1)) {}

std::vector<float> Pooling::pool(std::span<const float> patches, int cell_patches) const {
  const size_t width = gain_.size();
  std::vector<float> cells(patches.size() / cell_patches);
  for (size_t first = 0; first < cells.size(); first += width) {
    const std::span cell = std::span(cells).subspan(first, width);
    for (int patch = 0; patch < cell_patches; patch++)
      std::ranges::transform(cell, patches.subspan(first * cell_patches + patch * width), cell.begin(), std::plus());
    for (size_t i = 0; i < width; i++)
      cell[i] = (cell[i] / static_cast<float>(cell_patches) * scale_ - bias_[i]) * gain_[i];
    scale_to_unit(cell, epsilon_);
    std::ranges::transform(cell, norm_gain_, cell.begin(), std::multiplies());
  }
  return cells;
}

}  // namespace rekindle
