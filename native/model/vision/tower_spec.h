// A vision tower as data. models/vision/spec.ts explains the fields.
#pragma once
#include <optional>
#include <vector>

#include "device/tower_ops.h"
#include "model/spec/field.h"
#include "model/vision/patch_grid.h"

namespace rekindle {

// A weight and a bias, of a product or of a norm.
struct AffineSpec {
  MatrixSource weight;
  std::optional<MatrixSource> bias;
  Bounds input{}, output{};
};

struct TowerLayerSpec {
  bool windowed = false;
  AffineSpec attention_norm, query, key, value, output;
  AffineSpec ffn_norm, up, down;
  std::optional<AffineSpec> gate, attention_post_norm, ffn_post_norm, query_norm, key_norm, value_norm;
};

struct PoolingSpec {
  float scale = 1;
  std::optional<MatrixSource> bias, gain;
  MatrixSource norm_gain;
  float epsilon = 0;
};

struct TowerSpec {
  int heads = 0;
  int patch_size = 0;
  int merge = 0;
  int most_rows = 0;
  float norm_epsilon = 0;
  TowerActivation activation = TowerActivation::kGelu;
  bool channels_last = false;
  std::optional<AffineSpec> pixel_norm;
  AffineSpec patch;
  std::optional<AffineSpec> patch_norm;
  MatrixSource positions;
  PositionOrder position_order = PositionOrder::kRows;
  std::optional<AffineSpec> input_norm;
  double rope_base = 0;  // 0 for no rotation
  int pair_distance = 1;
  bool rope_rows_first = false;
  std::vector<TowerLayerSpec> layers;
  std::optional<AffineSpec> final_norm;
  bool merges_by_channel = false;
  std::optional<PoolingSpec> pooling;
  std::vector<AffineSpec> projector;
  TowerActivation projector_activation = TowerActivation::kGelu;
  float output_epsilon = 0;  // 0 for no norm

  [[nodiscard]] int width() const { return positions.columns; }
  [[nodiscard]] int head_size() const { return width() / heads; }
  [[nodiscard]] int ffn_width() const { return layers.empty() ? 0 : layers.front().up.weight.rows; }
  // Of a cell, as the projector reads it.
  [[nodiscard]] int cell_width() const { return pooling ? width() : width() * merge * merge; }
  [[nodiscard]] int patch_values() const { return 3 * patch_size * patch_size; }
  [[nodiscard]] int output_width() const { return projector.back().weight.rows; }
  // With kAxes, the entries for each axis that an image can reach.
  [[nodiscard]] int table_side() const;

  // Throws unless all shapes fit together, and the rows that come out are of this width.
  void validate(int model_width) const;
  // Calls visit(name, tensor, rows, columns) with the shape that each tensor must have.
  void for_each_tensor(const std::function<void(const std::string&, const MatrixSource&, int, int)>& visit) const;
};

TowerSpec read_tower(const Field& field);

}  // namespace rekindle
