// Turns the patches of a cell into one row, by their mean. It runs on the host, in 32-bit floats.
#pragma once
#include "model/vision/tower_spec.h"

namespace rekindle {

// Divides by the root mean square.
void scale_to_unit(std::span<float> row, float epsilon);

class Pooling {
 public:
  explicit Pooling(const PoolingSpec& spec);

  // `patches` holds whole cells, of `cell_patches` rows each.
  [[nodiscard]] std::vector<float> pool(std::span<const float> patches, int cell_patches) const;

 private:
  float scale_, epsilon_;
  std::vector<float> norm_gain_, bias_, gain_;
};

}  // namespace rekindle
