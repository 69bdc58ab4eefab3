#include "model/vision/tower.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace rekindle {
namespace {

int cell_patches(const TowerSpec& spec) { return spec.merge * spec.merge; }

// A step takes whole cells.
int chunk_rows_for(const Device& device, const TowerSpec& spec) {
  return std::min(spec.most_rows, device.traits().tower_patches / cell_patches(spec)) * cell_patches(spec);
}

PatchShape patch_shape(const Device& device, const TowerSpec& spec) {
  return {spec.heads, spec.head_size(), spec.most_rows * cell_patches(spec), chunk_rows_for(device, spec)};
}

// A still image is the same in every frame, so the frames' weights add up. Zeros fill rows to a multiple of 32.
MatrixSource single_frame(const MatrixSource& source, int values) {
  const int columns = (values + 31) / 32 * 32;
  const auto read = [=](int first_row, int count, std::byte* out) {
    const std::vector<float> stored = read_floats(source, first_row, count);
    std::vector<float> sums(static_cast<size_t>(count) * columns);
    for (size_t at = 0; at < stored.size(); at++) sums[at / source.columns * columns + at % values] += stored[at];
    std::memcpy(out, sums.data(), sums.size() * sizeof(float));
  };
  return {WeightType::F32, source.rows, columns, read};
}

void scale_to_unit(std::span<float> row, float epsilon) {
  const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  const auto scale = static_cast<float>(1 / std::sqrt(squares / static_cast<double>(row.size()) + epsilon));
  for (float& value : row) value *= scale;
}

}  // namespace

void Tower::count_weights(const Device& device, const TowerSpec& spec, WeightBytes& bytes) {
  // The patch embedding is converted as it loads, and the position table stays in main memory.
  bytes.in_file += spec.patch.weight.bytes() + spec.positions.bytes();
  bytes.matrices += device.matrix_bytes(single_frame(spec.patch.weight, spec.patch_values()));
  spec.for_each_tensor([&](const std::string& name, const MatrixSource& tensor, int /*rows*/, int /*columns*/) {
    if (&tensor == &spec.patch.weight || &tensor == &spec.positions) return;
    tensor.rows > 1 ? bytes.add_matrix(device, tensor, name + " of the vision tower") : bytes.add_vector(tensor);
  });
}

size_t Tower::scratch_bytes(Device& device, const TowerSpec& spec) {
  const PatchShape shape = patch_shape(device, spec);
  const size_t width = spec.width();
  size_t chunk_values = 3 * (spec.patch_values() + spec.ffn_width()) + 8 * width;
  for (const AffineSpec& part : spec.projector)
    chunk_values += (part.weight.rows + part.weight.columns) / cell_patches(spec);
  return sizeof(float) * (shape.patches * (width + spec.head_size()) + shape.rows * chunk_values) +
         device.tower_ops().store_bytes(shape);
}

// The next image is encoded while the last one is read.
size_t Tower::row_budget(const TowerSpec& spec) {
  return std::max(size_t{64} << 20, 2 * sizeof(float) * spec.most_rows * spec.output_width());
}

Tower::Tower(Device& device, const TowerSpec& spec)
    : device_(device),
      ops_(device.tower_ops()),
      spec_(spec),
      chunk_rows_(chunk_rows_for(device, spec)),
      positions_(read_floats(spec.positions, 0, spec.positions.rows)),
      patch_(load_product({single_frame(spec.patch.weight, spec.patch_values()), spec.patch.bias}, chunk_rows_)),
      input_norm_(spec.input_norm ? load_norm(*spec.input_norm) : Norm{}),
      final_norm_(load_norm(spec.final_norm)) {
  std::vector<WeightType> narrow_readers, wide_readers;
  for (const TowerLayerSpec& layer : spec.layers) {
    layers_.push_back({layer.windowed,
                       load_norm(layer.attention_norm),
                       load_norm(layer.ffn_norm),
                       {load_linear(layer.key), load_linear(layer.value)},
                       load_linear(layer.query),
                       load_linear(layer.output),
                       load_linear(layer.up),
                       load_linear(layer.down)});
    for (const AffineSpec* part : {&layer.key, &layer.value, &layer.query, &layer.output, &layer.up})
      narrow_readers.push_back(part->weight.type);
    wide_readers.push_back(layer.down.weight.type);
  }
  const int width = spec.width(), chunk_cells = chunk_rows_ / cell_patches(spec);
  for (const AffineSpec& part : spec.projector) projector_.push_back(load_product(part, chunk_cells));

  const PatchShape shape = patch_shape(device, spec);
  stream_ = device.make_floats(shape.patches, width);
  if (spec.rope_base > 0) angles_ = device.make_floats(shape.patches, spec.head_size());
  patches_ = device.make_floats(chunk_rows_, patch_.projection.matrix->columns);
  delta_ = device.make_floats(chunk_rows_, width);
  keys_values_ = device.make_floats(chunk_rows_, 2 * width);
  hidden_ = device.make_floats(chunk_rows_, spec.ffn_width());
  cells_ = device.make_floats(chunk_cells, width * cell_patches(spec));
  narrow_ = device.make_operand(chunk_rows_, width, narrow_readers);
  wide_ = device.make_operand(chunk_rows_, spec.ffn_width(), wide_readers);
  store_ = ops_.make_store(shape);
  program_ = device.make_program({chunk_rows_, 0, 1, chunk_rows_, 0}, {});
}

const Floats* Tower::load_vector(const std::optional<MatrixSource>& source) {
  if (!source) return nullptr;
  return static_cast<const Floats*>(weights_.emplace_back(rekindle::load_vector(device_, *source)).get());
}

Tower::Norm Tower::load_norm(const AffineSpec& norm) { return {load_vector(norm.weight), load_vector(norm.bias)}; }

Projection Tower::load_linear(const AffineSpec& linear) {
  const auto* matrix = static_cast<const Matrix*>(weights_.emplace_back(device_.load_matrix(linear.weight)).get());
  return {matrix, load_vector(linear.bias)};
}

Tower::Product Tower::load_product(const AffineSpec& linear, int rows) {
  return {load_linear(linear), device_.make_operand(rows, linear.weight.columns, {&linear.weight.type, 1}),
          device_.make_floats(rows, linear.weight.rows)};
}

int Tower::rows_for(int width, int height) const {
  const int side = spec_.patch_size * spec_.merge;
  if (width <= 0 || height <= 0 || width % side != 0 || height % side != 0) return 0;
  const int64_t rows = static_cast<int64_t>(width / side) * (height / side);
  return rows <= spec_.most_rows ? static_cast<int>(rows) : 0;
}

void Tower::begin(int width, int height, std::vector<uint8_t> pixels) {
  const size_t rows = rows_for(width, height);
  if (rows == 0 || pixels.size() != size_t{3} * width * height)
    throw std::invalid_argument("an image's pixels do not fill its size");
  grid_ = {height / spec_.patch_size, width / spec_.patch_size, spec_.table_side(), spec_.merge};
  pixels_ = std::move(pixels);
  rows_.assign(rows * spec_.output_width(), 0);
  steps_.clear();

  const RowRange all{0, grid_.patches()};
  plan(all, 1, [this](RowRange chunk) { embed(chunk); });
  for (const Layer& layer : layers_) {
    for (const RowRange group : layer.windowed ? grid_.windows() : std::vector{all}) {
      plan(group, 1, [this, &layer, group](RowRange chunk) { store(layer, group, chunk); });
      plan(group, 1, [this, &layer, group](RowRange chunk) { transform(layer, group, chunk); });
    }
  }
  plan(all, cell_patches(spec_), [this](RowRange chunk) { project(chunk); });
}

void Tower::plan(RowRange rows, int patches_per_row, const std::function<void(RowRange)>& run) {
  for (int done = 0; done < rows.count; done += chunk_rows_) {
    const RowRange chunk{rows.first + done, std::min(chunk_rows_, rows.count - done)};
    steps_.push_back({chunk.count / patches_per_row, [run, chunk] { run(chunk); }});
  }
}

bool Tower::step() {
  const int rows = steps_.front().product_rows;
  program_->run_once({std::vector<Token>(rows), {{0, rows, 0, {}}}, {}}, steps_.front().run);
  steps_.pop_front();
  return steps_.empty();
}

std::vector<float> Tower::take_rows() {
  pixels_ = std::vector<uint8_t>();
  return std::exchange(rows_, {});
}

void Tower::normalize(const Norm& norm, RowRange rows, Operand* output) {
  ops_.layer_norm({*stream_, rows, *norm.gain, *norm.bias, spec_.norm_epsilon, output});
}

void Tower::multiply(Product& product, const Floats& input, int rows, TowerActivation activation) {
  ops_.activate(input, rows, activation, *product.input);
  device_.matmul({{&product.projection, 1}, *product.input, *product.output});
}

void Tower::embed(RowRange rows) {
  const auto fill = [&](Floats& floats, int first_row, const auto& write_row) {
    const size_t width = floats.width;
    std::vector<float> values(rows.count * width);
    for (int i = 0; i < rows.count; i++) write_row(rows.first + i, std::span(values).subspan(i * width, width));
    floats.write(first_row, values);
  };
  using Row = std::span<float>;
  fill(*patches_, 0, [&](int patch, Row row) { grid_.read_pixels(patch, pixels_, spec_.patch_size, row.data()); });
  fill(*stream_, rows.first, [&](int patch, Row row) {
    grid_.add_position(patch, positions_, spec_.table_side(), spec_.position_order, row);
  });
  if (angles_)
    fill(*angles_, rows.first,
         [&](int patch, Row row) { grid_.write_angles(patch, spec_.rope_base, spec_.rope_rows_first, row); });
  multiply(patch_, *patches_, rows.count, TowerActivation::kNone);
  ops_.add(*patch_.output, *stream_, rows);
  if (spec_.input_norm) normalize(input_norm_, rows, nullptr);
}

// A group's patches see each other, so all of them are stored before any is changed.
void Tower::store(const Layer& layer, RowRange group, RowRange rows) {
  normalize(layer.attention_norm, rows, narrow_.get());
  device_.matmul({layer.key_value, *narrow_, *keys_values_});
  ops_.store({*keys_values_, rotation(rows), *store_, {rows.first - group.first, rows.count}});
}

void Tower::transform(const Layer& layer, RowRange group, RowRange rows) {
  normalize(layer.attention_norm, rows, narrow_.get());
  device_.matmul({{&layer.query, 1}, *narrow_, *delta_});
  ops_.attend({*delta_, rows.count, rotation(rows), *store_, group.count, *narrow_});
  device_.matmul({{&layer.output, 1}, *narrow_, *delta_});
  ops_.add(*delta_, *stream_, rows);

  normalize(layer.ffn_norm, rows, narrow_.get());
  device_.matmul({{&layer.up, 1}, *narrow_, *hidden_});
  ops_.activate(*hidden_, rows.count, spec_.activation, *wide_);
  device_.matmul({{&layer.down, 1}, *wide_, *delta_});
  ops_.add(*delta_, *stream_, rows);
}

void Tower::project(RowRange rows) {
  const size_t width = spec_.width(), patches = cell_patches(spec_), cell = width * patches;
  const int cells = rows.count / cell_patches(spec_);
  normalize(final_norm_, rows, nullptr);
  std::vector<float> values(rows.count * width);
  stream_->read(rows.first, values);
  if (spec_.merges_by_channel) {
    const std::vector<float> by_patch = values;
    for (size_t at = 0; at < values.size(); at++)
      values[at] = by_patch[at - at % cell + at % patches * width + at % cell / patches];
  }
  cells_->write(0, values);

  const Floats* input = cells_.get();
  for (Product& product : projector_) {
    multiply(product, *input, cells, input == cells_.get() ? TowerActivation::kNone : spec_.projector_activation);
    input = product.output.get();
  }
  const size_t row_width = input->width;
  values.resize(cells * row_width);
  input->read(0, values);
  for (int i = 0; i < cells; i++) {
    const std::span row = std::span(values).subspan(i * row_width, row_width);
    if (spec_.output_epsilon > 0) scale_to_unit(row, spec_.output_epsilon);
    std::ranges::copy(row, &rows_[grid_.cell_of(rows.first + i * cell_patches(spec_)) * row_width]);
  }
}

}  // namespace rekindle
