#include "model/vision/tower_spec.h"

#include <cmath>
#include <stdexcept>
#include <string>

namespace rekindle {
namespace {

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::invalid_argument("the vision tower cannot run: " + problem);
}

// Calls visit(name, tensor, rows, columns) with the shape that each tensor must have.
template <class Visit>
void for_each_tensor(const TowerSpec& spec, Visit visit) {
  const int width = spec.width();
  const auto linear = [&](const std::string& name, const AffineSpec& part, int rows, int columns) {
    visit(name, part.weight, rows, columns);
    if (part.bias) visit(name + " bias", *part.bias, 1, rows);
  };
  const auto norm = [&](const std::string& name, const AffineSpec& part) {
    visit(name, part.weight, 1, width);
    visit(name + " bias", part.bias.value_or(MatrixSource{}), 1, width);
  };
  linear("the patch embedding", spec.patch, width, spec.patch.weight.columns);
  visit("the position table", spec.positions, spec.table_side() * spec.table_side(), width);
  if (spec.input_norm) norm("the input norm", *spec.input_norm);
  for (const TowerLayerSpec& layer : spec.layers) {
    for (const AffineSpec* part : {&layer.attention_norm, &layer.ffn_norm}) norm("a layer's norm", *part);
    for (const AffineSpec* part : {&layer.query, &layer.key, &layer.value, &layer.output})
      linear("a matrix of attention", *part, width, width);
    linear("an up matrix", layer.up, spec.ffn_width(), width);
    linear("a down matrix", layer.down, width, spec.ffn_width());
  }
  norm("the final norm", spec.final_norm);
  int inputs = width * spec.merge * spec.merge;
  for (const MatrixSource& matrix : spec.projector) {
    visit("a matrix of the projector", matrix, matrix.rows, inputs);
    inputs = matrix.rows;
  }
}

}  // namespace

int TowerSpec::table_side() const { return static_cast<int>(std::lround(std::sqrt(positions.rows))); }

void TowerSpec::validate(int output_width) const {
  constexpr int kMaxWidth = 1 << 16, kMaxPatches = 1 << 20;
  require(!layers.empty() && !projector.empty(), "it has no layers or no projector");
  require(width() <= kMaxWidth && ffn_width() <= kMaxWidth, "it is too wide");
  require(heads > 0 && width() % heads == 0 && head_size() % 8 == 0 && head_size() <= 128,
          "its head size is not a multiple of 8 up to 128");
  require(patch_size > 0 && patch_size <= 64 && patch.weight.columns % patch_values() == 0,
          "its patch embedding does not take whole patches");
  require(merge > 0 && merge <= 8 && table_side() % merge == 0, "its merged cells do not tile the position table");
  require(most_rows > 0 && most_rows <= kMaxPatches / (merge * merge), "an image may have too many tokens, or none");
  require(projector.back().rows == output_width, "its rows have " + std::to_string(projector.back().rows) +
                                                     " values, and the model's have " + std::to_string(output_width));
  for_each_tensor(*this, [](const std::string& name, const MatrixSource& tensor, int rows, int columns) {
    require(rows > 0 && columns > 0 && tensor.rows == rows && tensor.columns == columns,
            name + " is not " + std::to_string(rows) + " by " + std::to_string(columns));
    require(columns % info(tensor.type).block_values == 0, name + " has rows that are not whole blocks");
  });
}

std::vector<MatrixSource> TowerSpec::tensors() const {
  std::vector<MatrixSource> all;
  for_each_tensor(*this, [&](const std::string& /*name*/, const MatrixSource& tensor, int /*rows*/, int /*columns*/) {
    all.push_back(tensor);
  });
  return all;
}

}  // namespace rekindle
