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

std::optional<MatrixSource> optional_tensor(const Field& field) {
  return field.present() ? std::optional(field.tensor()) : std::nullopt;
}

Bounds read_bounds(const Field& field) {
  return field.present() ? Bounds{field["low"].as<float>(), field["high"].as<float>()} : Bounds{};
}

AffineSpec read_affine(const Field& field) {
  return {field["weight"].tensor(), optional_tensor(field["bias"]), read_bounds(field["inputBounds"]),
          read_bounds(field["outputBounds"])};
}

std::optional<AffineSpec> optional_affine(const Field& field) {
  return field.present() ? std::optional(read_affine(field)) : std::nullopt;
}

TowerActivation read_tower_activation(const Field& field) {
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
void widen_to_blocks(TowerLayerSpec& layer) {
  MatrixSource& down = layer.down.weight;
  const int stored = down.columns, width = (stored + 31) / 32 * 32;
  std::vector inputs{&layer.up};
  if (layer.gate) inputs.push_back(&*layer.gate);
  const auto fits = [&](const AffineSpec* part) {
    return part->weight.rows == stored && (!part->bias || part->bias->columns == stored);
  };
  if (!is_float(down.type) || !std::ranges::all_of(inputs, fits)) return;
  for (AffineSpec* part : inputs) {
    part->weight = padded(part->weight, width, part->weight.columns);
    if (part->bias) part->bias = padded(*part->bias, part->bias->rows, width);
  }
  down = padded(down, down.rows, width);
}

TowerLayerSpec read_layer(const Field& field, int head_size) {
  const auto part = [&](const char* name) { return read_affine(field[name]); };
  const auto optional = [&](const char* name) { return optional_affine(field[name]); };
  TowerLayerSpec layer{.windowed = field["windowed"].as<bool>(),
                       .attention_norm = part("attentionNorm"),
                       .query = part("query"),
                       .key = part("key"),
                       .value = part("value"),
                       .output = part("output"),
                       .ffn_norm = part("ffnNorm"),
                       .up = part("up"),
                       .down = part("down"),
                       .gate = optional("gate"),
                       .attention_post_norm = optional("attentionPostNorm"),
                       .ffn_post_norm = optional("ffnPostNorm"),
                       .query_norm = optional("queryNorm"),
                       .key_norm = optional("keyNorm")};
  if (field["normsValues"].value_or(false)) layer.value_norm = AffineSpec{constant_vector(1, head_size)};
  widen_to_blocks(layer);
  return layer;
}

PoolingSpec read_pooling(const Field& field, int width) {
  return {field["scale"].value_or(1.F), optional_tensor(field["bias"]), optional_tensor(field["gain"]),
          optional_tensor(field["normGain"]).value_or(constant_vector(1, width)), field["epsilon"].as<float>()};
}

}  // namespace

void TowerSpec::for_each_tensor(
    const std::function<void(const std::string&, const MatrixSource&, int, int)>& visit) const {
  const int width = this->width();
  const auto linear = [&](const std::string& name, const AffineSpec& part, int rows, int columns) {
    visit(name, part.weight, rows, columns);
    if (part.bias) visit(name + " bias", *part.bias, 1, rows);
  };
  const auto norm = [&](const std::string& name, const std::optional<AffineSpec>& part, int length) {
    if (part) visit(name, part->weight, 1, length);
    if (part && part->bias) visit(name + " bias", *part->bias, 1, length);
  };
  norm("the norm of the pixels", pixel_norm, patch_values());
  linear("the patch embedding", patch, width, patch.weight.columns);
  norm("the norm of the patches", patch_norm, width);
  visit("the position table", positions,
        position_order == PositionOrder::kAxes ? positions.rows / 2 * 2 : table_side() * table_side(), width);
  norm("the input norm", input_norm, width);
  for (const TowerLayerSpec& layer : layers) {
    for (const AffineSpec* part : {&layer.attention_norm, &layer.ffn_norm}) norm("a layer's norm", *part, width);
    for (const auto* part : {&layer.attention_post_norm, &layer.ffn_post_norm}) norm("a layer's norm", *part, width);
    for (const auto* part : {&layer.query_norm, &layer.key_norm, &layer.value_norm})
      norm("a head's norm", *part, head_size());
    for (const AffineSpec* part : {&layer.query, &layer.key, &layer.value, &layer.output})
      linear("a matrix of attention", *part, width, width);
    if (layer.gate) linear("a gate matrix", *layer.gate, ffn_width(), width);
    linear("an up matrix", layer.up, ffn_width(), width);
    linear("a down matrix", layer.down, width, ffn_width());
  }
  norm("the final norm", final_norm, width);
  if (pooling) {
    for (const auto& part : {pooling->bias, pooling->gain, std::optional(pooling->norm_gain)}) {
      if (part) visit("a vector of the pooling", *part, 1, width);
    }
  }
  int inputs = cell_width();
  for (const AffineSpec& part : projector) {
    linear("a matrix of the projector", part, part.weight.rows, inputs);
    inputs = part.weight.rows;
  }
}

int TowerSpec::table_side() const {
  if (position_order == PositionOrder::kAxes) return most_rows * merge;
  return static_cast<int>(std::lround(std::sqrt(positions.rows)));
}

void TowerSpec::validate(int model_width) const {
  constexpr int kMaxWidth = 1 << 16, kMaxPatches = 1 << 20;
  require(!projector.empty(), "it has no projector");
  require(width() <= kMaxWidth && ffn_width() <= kMaxWidth, "it is too wide");
  require(layers.empty() || (width() % heads == 0 && head_size() % 8 == 0 && head_size() <= 128),
          "its head size is not a multiple of 8 up to 128");
  require(patch_size > 0 && patch_size <= 64 && patch.weight.columns % patch_values() == 0,
          "its patch embedding does not take whole patches");
  require(!pixel_norm || patch_values() % 32 == 0, "a normed patch is not a multiple of 32 values");
  require(merge > 0 && merge <= 8, "its merged cells are too large, or empty");
  require(most_rows > 0 && most_rows <= kMaxPatches / (merge * merge), "an image may have too many tokens, or none");
  require(table_side() % merge == 0, "its merged cells do not tile the position table");
  require(position_order != PositionOrder::kAxes || positions.rows / 2 >= table_side(),
          "its position table is shorter than an image's side may be");
  require(output_width() == model_width, "its rows have " + std::to_string(output_width()) +
                                             " values, and the model's have " + std::to_string(model_width));
  for_each_tensor([](const std::string& name, const MatrixSource& tensor, int rows, int columns) {
    require(rows > 0 && columns > 0 && tensor.rows == rows && tensor.columns == columns,
            name + " is not " + std::to_string(rows) + " by " + std::to_string(columns));
    require(columns % info(tensor.type).block_values == 0, name + " has rows that are not whole blocks");
  });
}

TowerSpec read_tower(const Field& field) {
  TowerSpec spec{.heads = field["heads"].integer(1, 1024),
                 .patch_size = field["patchSize"].as<int>(),
                 .merge = field["merge"].as<int>(),
                 .most_rows = field["mostRows"].as<int>(),
                 .norm_epsilon = field["normEpsilon"].as<float>(),
                 .activation = read_tower_activation(field["activation"]),
                 .channels_last = field["channelsLast"].value_or(false),
                 .pixel_norm = optional_affine(field["pixelNorm"]),
                 .patch = read_patch(field["patch"]),
                 .patch_norm = optional_affine(field["patchNorm"]),
                 .positions = field["positions"].tensor(),
                 .position_order =
                     static_cast<PositionOrder>(field["positionOrder"].choice({"rows", "columns", "corners", "axes"})),
                 .input_norm = optional_affine(field["inputNorm"]),
                 .final_norm = optional_affine(field["finalNorm"]),
                 .merges_by_channel = field["mergeOrder"].value_or(std::string()) == "channels"};
  if (const Field rope = field["rope"]; rope.present()) {
    spec.rope_base = rope["base"].as<double>();
    spec.pair_distance = std::array{1, spec.head_size() / 2,
                                    spec.head_size() / 4}[rope["pairing"].choice({"adjacent", "halves", "quarters"})];
    rope["rowsFirst"].read(spec.rope_rows_first);
  }
  for (const Field& layer : field["layers"].items()) spec.layers.push_back(read_layer(layer, spec.head_size()));
  if (field["pooling"].present()) spec.pooling = read_pooling(field["pooling"], spec.width());
  for (const Field& part : field["projector"].items()) spec.projector.push_back(read_affine(part));
  const Field between = field["projectorActivation"];
  spec.projector_activation = between.present() ? read_tower_activation(between) : spec.activation;
  field["outputEpsilon"].read(spec.output_epsilon);
  return spec;
}

}  // namespace rekindle
