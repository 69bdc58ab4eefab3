#include "model/vision/tower.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace rekindle {
namespace {

int cell_patches(const TowerSpec& spec) { return spec.merge * spec.merge; }

// A step takes whole cells.
int chunk_rows_for(const DeviceProfile& device, const TowerSpec& spec) {
  return std::min(spec.most_rows, device.traits().tower_patches / cell_patches(spec)) * cell_patches(spec);
}

PatchShape patch_shape(const DeviceProfile& device, const TowerSpec& spec) {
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

// Of a table for two axes, only the entries that an image can reach.
std::vector<float> read_positions(const TowerSpec& spec) {
  if (spec.position_order != PositionOrder::kAxes) return read_floats(spec.positions, 0, spec.positions.rows);
  std::vector<float> table = read_floats(spec.positions, 0, spec.table_side());
  std::ranges::copy(read_floats(spec.positions, spec.positions.rows / 2, spec.table_side()), std::back_inserter(table));
  return table;
}

}  // namespace

void Tower::count_weights(const DeviceProfile& device, const TowerSpec& spec, WeightBytes& bytes) {
  // The patch embedding is converted as it loads, and the position table stays in main memory.
  bytes.in_file += spec.patch.weight.bytes() + spec.positions.bytes();
  bytes.matrices += device.matrix_bytes(single_frame(spec.patch.weight, spec.patch_values()));
  spec.for_each_tensor([&](const std::string& name, const MatrixSource& tensor, int /*rows*/, int /*columns*/) {
    if (&tensor == &spec.patch.weight || &tensor == &spec.positions) return;
    tensor.rows > 1 ? bytes.add_matrix(device, tensor, name + " of the vision tower")
                    : bytes.add_vector(device, tensor);
  });
}

size_t Tower::scratch_bytes(const DeviceProfile& device, const TowerSpec& spec) {
  const PatchShape shape = patch_shape(device, spec);
  const size_t width = spec.width();
  size_t chunk_values = 3 * spec.patch_values() + 4 * spec.ffn_width() + 8 * width;
  for (const AffineSpec& part : spec.projector)
    chunk_values += (part.weight.rows + part.weight.columns) / cell_patches(spec);
  return sizeof(float) * (shape.patches * (width + spec.head_size()) + shape.rows * chunk_values) +
         (spec.layers.empty() ? 0 : device.patch_store_bytes(shape));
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
      positions_(read_positions(spec)),
      patch_(load_product({single_frame(spec.patch.weight, spec.patch_values()), spec.patch.bias}, chunk_rows_)),
      pixel_norm_(load_norm(spec.pixel_norm)),
      patch_norm_(load_norm(spec.patch_norm)),
      input_norm_(load_norm(spec.input_norm)),
      final_norm_(load_norm(spec.final_norm)),
      pooling_(spec.pooling) {
  if (!spec.layers.empty()) load_layers();
  const int chunk_cells = chunk_rows_ / cell_patches(spec);
  for (const AffineSpec& part : spec.projector) projector_.push_back(load_product(part, chunk_cells));

  const PatchShape shape = patch_shape(device, spec);
  stream_ = device.make_floats(shape.patches, spec.width());
  if (spec.rope_base > 0) angles_ = device.make_floats(shape.patches, spec.head_size());
  patches_ = device.make_floats(chunk_rows_, patch_.projection.matrix->columns);
  cells_ = device.make_floats(chunk_cells, spec.cell_width());
  program_ = device.make_program({chunk_rows_, 0, 1, chunk_rows_, 0}, {});
}

void Tower::load_layers() {
  std::vector<WeightType> narrow_readers, wide_readers;
  for (const TowerLayerSpec& layer : spec_.layers) {
    layers_.push_back({layer.windowed, load_norm(layer.attention_norm), load_norm(layer.query_norm),
                       load_norm(layer.key_norm), load_norm(layer.value_norm), load_norm(layer.attention_post_norm),
                       load_norm(layer.ffn_norm), load_norm(layer.ffn_post_norm), load_linear(layer.query),
                       load_linear(layer.key), load_linear(layer.value), load_linear(layer.output),
                       load_linear(layer.gate), load_linear(layer.up), load_linear(layer.down)});
    for (const AffineSpec* part : {&layer.key, &layer.value, &layer.query, &layer.output, &layer.up})
      narrow_readers.push_back(part->weight.type);
    wide_readers.push_back(layer.down.weight.type);
    if (!layer.gate) continue;
    narrow_readers.push_back(layer.gate->weight.type);
    if (!gates_) gates_ = device_.make_floats(chunk_rows_, spec_.ffn_width());
  }
  delta_ = device_.make_floats(chunk_rows_, spec_.width());
  keys_ = device_.make_floats(chunk_rows_, spec_.width());
  hidden_ = device_.make_floats(chunk_rows_, spec_.ffn_width());
  narrow_ = device_.make_operand(chunk_rows_, spec_.width(), narrow_readers);
  wide_ = device_.make_operand(chunk_rows_, spec_.ffn_width(), wide_readers);
  store_ = ops_.make_store(patch_shape(device_, spec_));
}

const Floats* Tower::load_vector(const std::optional<MatrixSource>& source) {
  if (!source) return nullptr;
  return static_cast<const Floats*>(weights_.emplace_back(rekindle::load_vector(device_, *source)).get());
}

Tower::Norm Tower::load_norm(const std::optional<AffineSpec>& norm) {
  return norm ? Norm{load_vector(norm->weight), load_vector(norm->bias)} : Norm{};
}

Tower::Linear Tower::load_linear(const std::optional<AffineSpec>& linear) {
  if (!linear) return {};
  const auto* matrix = static_cast<const Matrix*>(weights_.emplace_back(device_.load_matrix(linear->weight)).get());
  return {{matrix, load_vector(linear->bias)}, linear->input, linear->output};
}

Tower::Product Tower::load_product(const AffineSpec& linear, int rows) {
  return {load_linear(linear).projection, device_.make_operand(rows, linear.weight.columns, {&linear.weight.type, 1}),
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

void Tower::normalize(Floats& values, RowRange rows, const Norm& norm) {
  if (norm.gain != nullptr) ops_.layer_norm({values, rows, *norm.gain, norm.bias, spec_.norm_epsilon, nullptr});
}

void Tower::normalize_for(const Linear& reader, RowRange rows, const Norm& norm) {
  ops_.layer_norm({*stream_, rows, *norm.gain, norm.bias, spec_.norm_epsilon, narrow_.get(), reader.input});
}

void Tower::multiply(const Linear& linear, const Operand& input, int rows, Floats& output) {
  device_.matmul({{&linear.projection, 1}, input, output});
  if (linear.output != Bounds{}) ops_.clamp(output, rows, linear.output);
}

void Tower::add_to_stream(RowRange rows, const Norm& post_norm) {
  normalize(*delta_, {0, rows.count}, post_norm);
  ops_.add(*delta_, *stream_, rows);
}

void Tower::multiply(Product& product, const Floats& input, int rows, TowerActivation activation) {
  ops_.activate({input, rows, activation, *product.input});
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
  fill(*patches_, 0, [&](int patch, Row row) {
    grid_.read_pixels(patch, pixels_, spec_.patch_size, spec_.channels_last, row.data());
  });
  fill(*stream_, rows.first, [&](int patch, Row row) {
    grid_.add_position(patch, positions_, spec_.table_side(), spec_.position_order, row);
  });
  if (angles_)
    fill(*angles_, rows.first,
         [&](int patch, Row row) { grid_.write_angles(patch, spec_.rope_base, spec_.rope_rows_first, row); });
  // The pixels lie between -1 and 1, which is twice the range that this norm's epsilon is meant for.
  if (spec_.pixel_norm)
    ops_.layer_norm({*patches_, {0, rows.count}, *pixel_norm_.gain, pixel_norm_.bias, 4 * spec_.norm_epsilon, nullptr});
  multiply(patch_, *patches_, rows.count, TowerActivation::kNone);
  normalize(*patch_.output, {0, rows.count}, patch_norm_);
  ops_.add(*patch_.output, *stream_, rows);
  normalize(*stream_, rows, input_norm_);
}

// A group's patches see each other, so all of them are stored before any is changed.
void Tower::store(const Layer& layer, RowRange group, RowRange rows) {
  Floats& values = *delta_;
  normalize_for(layer.key, rows, layer.attention_norm);
  multiply(layer.key, *narrow_, rows.count, *keys_);
  if (layer.value.input != layer.key.input) normalize_for(layer.value, rows, layer.attention_norm);
  multiply(layer.value, *narrow_, rows.count, values);
  normalize(*keys_, {0, rows.count}, layer.key_norm);
  normalize(values, {0, rows.count}, layer.value_norm);
  ops_.store({*keys_, values, rotation(rows), *store_, {rows.first - group.first, rows.count}});
}

void Tower::transform(const Layer& layer, RowRange group, RowRange rows) {
  normalize_for(layer.query, rows, layer.attention_norm);
  multiply(layer.query, *narrow_, rows.count, *delta_);
  normalize(*delta_, {0, rows.count}, layer.query_norm);
  ops_.attend({*delta_, rows.count, rotation(rows), *store_, group.count, *narrow_, layer.output.input});
  multiply(layer.output, *narrow_, rows.count, *delta_);
  add_to_stream(rows, layer.attention_post_norm);

  normalize_for(layer.up, rows, layer.ffn_norm);
  multiply(layer.up, *narrow_, rows.count, *hidden_);
  if (layer.gate.projection.matrix != nullptr) {
    if (layer.gate.input != layer.up.input) normalize_for(layer.gate, rows, layer.ffn_norm);
    multiply(layer.gate, *narrow_, rows.count, *gates_);
    ops_.activate({*gates_, rows.count, spec_.activation, *wide_, hidden_.get(), layer.down.input});
  } else {
    ops_.activate({*hidden_, rows.count, spec_.activation, *wide_, nullptr, layer.down.input});
  }
  multiply(layer.down, *wide_, rows.count, *delta_);
  add_to_stream(rows, layer.ffn_post_norm);
}

std::vector<float> Tower::merge_cells(std::vector<float> patches) const {
  if (pooling_) return pooling_->pool(patches, cell_patches(spec_));
  if (!spec_.merges_by_channel) return patches;
  const size_t width = spec_.width(), count = cell_patches(spec_), cell = width * count;
  std::vector<float> cells(patches.size());
  for (size_t at = 0; at < cells.size(); at++)
    cells[at] = patches[at - at % cell + at % count * width + at % cell / count];
  return cells;
}

void Tower::project(RowRange rows) {
  const int cells = rows.count / cell_patches(spec_);
  normalize(*stream_, rows, final_norm_);
  std::vector<float> values(static_cast<size_t>(rows.count) * spec_.width());
  stream_->read(rows.first, values);
  cells_->write(0, merge_cells(values));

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
