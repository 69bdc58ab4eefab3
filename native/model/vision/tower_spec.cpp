#include "model/vision/tower_spec.h"

#include <cmath>
#include <stdexcept>
#include <string>

namespace rekindle {
namespace {

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::invalid_argument("the vision tower cannot run: " + problem);
}

AffineSpec read_affine(const Field& field) {
  return {field["weight"].tensor(), field["bias"].present() ? std::optional(field["bias"].tensor()) : std::nullopt};
}

}  // namespace

void TowerSpec::for_each_tensor(
    const std::function<void(const std::string&, const MatrixSource&, int, int)>& visit) const {
  const int width = this->width();
  const auto linear = [&](const std::string& name, const AffineSpec& part, int rows, int columns) {
    visit(name, part.weight, rows, columns);
    if (part.bias) visit(name + " bias", *part.bias, 1, rows);
  };
  const auto norm = [&](const std::string& name, const AffineSpec& part) {
    visit(name, part.weight, 1, width);
    visit(name + " bias", part.bias.value_or(MatrixSource{}), 1, width);
  };
  linear("the patch embedding", patch, width, patch.weight.columns);
  visit("the position table", positions, table_side() * table_side(), width);
  if (input_norm) norm("the input norm", *input_norm);
  for (const TowerLayerSpec& layer : layers) {
    for (const AffineSpec* part : {&layer.attention_norm, &layer.ffn_norm}) norm("a layer's norm", *part);
    for (const AffineSpec* part : {&layer.query, &layer.key, &layer.value, &layer.output})
      linear("a matrix of attention", *part, width, width);
    linear("an up matrix", layer.up, ffn_width(), width);
    linear("a down matrix", layer.down, width, ffn_width());
  }
  norm("the final norm", final_norm);
  int inputs = width * merge * merge;
  for (const MatrixSource& matrix : projector) {
    visit("a matrix of the projector", matrix, matrix.rows, inputs);
    inputs = matrix.rows;
  }
}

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
  for_each_tensor([](const std::string& name, const MatrixSource& tensor, int rows, int columns) {
    require(rows > 0 && columns > 0 && tensor.rows == rows && tensor.columns == columns,
            name + " is not " + std::to_string(rows) + " by " + std::to_string(columns));
    require(columns % info(tensor.type).block_values == 0, name + " has rows that are not whole blocks");
  });
}

TowerSpec read_tower(const Field& field) {
  TowerSpec spec{.heads = field["heads"].as<int>(),
                 .patch_size = field["patchSize"].as<int>(),
                 .merge = field["merge"].as<int>(),
                 .most_rows = field["mostRows"].as<int>(),
                 .norm_epsilon = field["normEpsilon"].as<float>(),
                 .activation = field["activation"].as<std::string>() == "gelu" ? TowerActivation::kGelu
                                                                               : TowerActivation::kGeluTanh,
                 .patch = read_affine(field["patch"]),
                 .positions = field["positions"].tensor(),
                 .positions_by_columns = field["positionOrder"].as<std::string>() == "columns",
                 .final_norm = read_affine(field["finalNorm"]),
                 .merges_by_channel = field["mergeOrder"].as<std::string>() == "channels"};
  if (field["inputNorm"].present()) spec.input_norm = read_affine(field["inputNorm"]);
  if (const Field rope = field["rope"]; rope.present()) {
    spec.rope_base = rope["base"].as<double>();
    spec.adjacent_pairs = rope["pairing"].as<std::string>() == "adjacent";
  }
  for (const Field& layer : field["layers"].items()) {
    const auto part = [&](const char* name) { return read_affine(layer[name]); };
    spec.layers.push_back({layer["windowed"].as<bool>(), part("attentionNorm"), part("query"), part("key"),
                           part("value"), part("output"), part("ffnNorm"), part("up"), part("down")});
  }
  for (const Field& matrix : field["projector"].items()) spec.projector.push_back(matrix.tensor());
  field["outputEpsilon"].read(spec.output_epsilon);
  return spec;
}

}  // namespace rekindle
