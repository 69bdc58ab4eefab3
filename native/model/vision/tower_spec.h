// A vision tower as data. models/vision/spec.ts explains the fields.
#pragma once
#include <optional>
#include <vector>

#include "device/tower_ops.h"
#include "model/spec/field.h"
#include "model/vision/patch_grid.h"

namespace rekindle {

// A weight and a bias, of a product or of a LayerNorm.
struct AffineSpec {
  MatrixSource weight;
  std::optional<MatrixSource> bias;
};

struct TowerLayerSpec {
  bool windowed = false;
  AffineSpec attention_norm, query, key, value, output;
  AffineSpec ffn_norm, up, down;
};

struct TowerSpec {
  int heads = 0;
  int patch_size = 0;
  int merge = 0;
  int most_rows = 0;
  float norm_epsilon = 0;
  TowerActivation activation = TowerActivation::kGelu;
  AffineSpec patch;
  MatrixSource positions;
  PositionOrder position_order = PositionOrder::kRows;
  std::optional<AffineSpec> input_norm;
  double rope_base = 0;  // 0 for no rotation
  bool adjacent_pairs = false;
  bool rope_rows_first = false;
  std::vector<TowerLayerSpec> layers;
  AffineSpec final_norm;
  bool merges_by_channel = false;
  std::vector<AffineSpec> projector;
  TowerActivation projector_activation = TowerActivation::kGelu;
  float output_epsilon = 0;  // 0 for no norm

  [[nodiscard]] int width() const { return positions.columns; }
  [[nodiscard]] int head_size() const { return width() / heads; }
  [[nodiscard]] int ffn_width() const { return layers.front().up.weight.rows; }
  [[nodiscard]] int patch_values() const { return 3 * patch_size * patch_size; }
  [[nodiscard]] int output_width() const { return projector.back().weight.rows; }
  [[nodiscard]] int table_side() const;

  // Throws unless all shapes fit together, and the rows that come out are of this width.
  void validate(int model_width) const;
  // Calls visit(name, tensor, rows, columns) with the shape that each tensor must have.
  void for_each_tensor(const std::function<void(const std::string&, const MatrixSource&, int, int)>& visit) const;
};

TowerSpec read_tower(const Field& field);

}  // namespace rekindle
