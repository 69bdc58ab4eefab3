#include "model/vision/tower_spec.h"

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <string>

#include "model/parts/weights.h"

namespace rekindle {
namespace {

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::invalid_argument("the vision tower cannot run: " + problem);
}

AffineSpec read_affine(const Field& field) {
  return {field["weight"].tensor(), field["bias"].present() ? std::optional(field["bias"].tensor()) : std::nullopt};
}

TowerActivation read_activation(const Field& field) {
  return field.choice({"gelu", "gelu_tanh"}) == 0 ? TowerActivation::kGelu : TowerActivation::kGeluTanh;
}

// From a matrix for each frame, in which three rows hold one output's channels.
AffineSpec read_patch(const Field& field) {
  if (!field["frames"].present()) return read_affine(field);
  std::vector<MatrixSource> frames;
  for (const Field& frame : field["frames"].items()) frames.push_back(frame.tensor());
  const auto fits = [&](const MatrixSource& frame) {
    return frame.rows % 3 == 0 && frame.rows == frames[0].rows && frame.columns == frames[0].columns;
  };
  require(!frames.empty() && std::ranges::all_of(frames, fits), "the frames of its patch embedding differ");
  const auto read = [frames](int first_row, int count, std::byte* out) {
    for (int row = first_row; row < first_row + count; row++) {
      for (const MatrixSource& frame : frames) {
        const std::vector<float> values = read_floats(frame, 3 * row, 3);
        out = std::ranges::copy(std::as_bytes(std::span(values)), out).out;
      }
    }
  };
  return {{WeightType::F32, frames[0].rows / 3, 3 * frames[0].columns * static_cast<int>(frames.size()), read},
          field["bias"].tensor()};
}

// Zero bytes are zeros in every weight type.
MatrixSource padded(const MatrixSource& source, int rows, int columns) {
  const size_t stored = row_bytes(source.type, source.columns), stride = row_bytes(source.type, columns);
  const auto read = [=](int first_row, int count, std::byte* out) {
    std::memset(out, 0, count * stride);
    for (int row = first_row; row < std::min(first_row + count, source.rows); row++, out += stride)
      source.read(row, 1, out);
  };
  return stored * source.rows == stride * rows ? source
                                               : MatrixSource{source.type, rows, columns, read, source.drop_cache};
}

// A GPU needs rows of whole blocks, and GELU keeps the added zeros at zero.
void widen_to_blocks(AffineSpec& up, AffineSpec& down) {
  const int stored = up.weight.rows, width = (stored + 31) / 32 * 32;
  if (down.weight.columns != stored || !is_float(down.weight.type) || (up.bias && up.bias->columns != stored)) return;
  up.weight = padded(up.weight, width, up.weight.columns);
  if (up.bias) up.bias = padded(*up.bias, up.bias->rows, width);
  down.weight = padded(down.weight, down.weight.rows, width);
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
  for (const AffineSpec& part : projector) {
    linear("a matrix of the projector", part, part.weight.rows, inputs);
    inputs = part.weight.rows;
  }
}

int TowerSpec::table_side() const { return static_cast<int>(std::lround(std::sqrt(positions.rows))); }

void TowerSpec::validate(int model_width) const {
  constexpr int kMaxWidth = 1 << 16, kMaxPatches = 1 << 20;
  require(!layers.empty() && !projector.empty(), "it has no layers or no projector");
  require(width() <= kMaxWidth && ffn_width() <= kMaxWidth, "it is too wide");
  require(heads > 0 && width() % heads == 0 && head_size() % 8 == 0 && head_size() <= 128,
          "its head size is not a multiple of 8 up to 128");
  require(patch_size > 0 && patch_size <= 64 && patch.weight.columns % patch_values() == 0,
          "its patch embedding does not take whole patches");
  require(merge > 0 && merge <= 8 && table_side() % merge == 0, "its merged cells do not tile the position table");
  require(most_rows > 0 && most_rows <= kMaxPatches / (merge * merge), "an image may have too many tokens, or none");
  require(output_width() == model_width, "its rows have " + std::to_string(output_width()) +
                                             " values, and the model's have " + std::to_string(model_width));
  for_each_tensor([](const std::string& name, const MatrixSource& tensor, int rows, int columns) {
    require(rows > 0 && columns > 0 && tensor.rows == rows && tensor.columns == columns,
            name + " is not " + std::to_string(rows) + " by " + std::to_string(columns));
    require(columns % info(tensor.type).block_values == 0, name + " has rows that are not whole blocks");
  });
}

TowerSpec read_tower(const Field& field) {
  TowerSpec spec{
      .heads = field["heads"].as<int>(),
      .patch_size = field["patchSize"].as<int>(),
      .merge = field["merge"].as<int>(),
      .most_rows = field["mostRows"].as<int>(),
      .norm_epsilon = field["normEpsilon"].as<float>(),
      .activation = read_activation(field["activation"]),
      .patch = read_patch(field["patch"]),
      .positions = field["positions"].tensor(),
      .position_order = static_cast<PositionOrder>(field["positionOrder"].choice({"rows", "columns", "corners"})),
      .final_norm = read_affine(field["finalNorm"]),
      .merges_by_channel = field["mergeOrder"].as<std::string>() == "channels"};
  if (field["inputNorm"].present()) spec.input_norm = read_affine(field["inputNorm"]);
  if (const Field rope = field["rope"]; rope.present()) {
    spec.rope_base = rope["base"].as<double>();
    spec.adjacent_pairs = rope["pairing"].as<std::string>() == "adjacent";
    rope["rowsFirst"].read(spec.rope_rows_first);
  }
  for (const Field& layer : field["layers"].items()) {
    const auto part = [&](const char* name) { return read_affine(layer[name]); };
    spec.layers.push_back({layer["windowed"].as<bool>(), part("attentionNorm"), part("query"), part("key"),
                           part("value"), part("output"), part("ffnNorm"), part("up"), part("down")});
    widen_to_blocks(spec.layers.back().up, spec.layers.back().down);
  }
  for (const Field& part : field["projector"].items()) spec.projector.push_back(read_affine(part));
  const Field between = field["projectorActivation"];
  spec.projector_activation = between.present() ? read_activation(between) : spec.activation;
  field["outputEpsilon"].read(spec.output_epsilon);
  return spec;
}

}  // namespace rekindle
