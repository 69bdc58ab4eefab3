#include "model/parts/weights.h"

#include <cstring>
#include <stdexcept>
#include <utility>

namespace rekindle {
namespace {

const MatrixSource& checked_tensor(const Field& field, int rows, int columns) {
  const MatrixSource& tensor = field.tensor();
  const auto shape = [](int a, int b) { return std::to_string(a) + " by " + std::to_string(b); };
  field.require(rows > 0 && columns > 0 && tensor.rows == rows && tensor.columns == columns,
                shape(rows, columns) + ", and is " + shape(tensor.rows, tensor.columns));
  field.require(columns % info(tensor.type).block_values == 0, "in rows of whole blocks");
  return tensor;
}

}  // namespace

void WeightBytes::add_matrix(const Device& device, const MatrixSource& source, const std::string& name) {
  if (const Support support = device.supports(source); !support)
    throw std::invalid_argument(name + " cannot run: " + support.lack);
  in_file += device.stored_bytes(source), matrices += device.matrix_bytes(source);
}

void WeightBytes::add_vector(const MatrixSource& source) {
  in_file += source.bytes(), vectors += sizeof(float) * source.columns;
}

Later<Matrix> Weights::matrix(const Field& field, int rows, int columns) {
  return Later(matrices_.emplace_back(Entry<Matrix>{field.path(), checked_tensor(field, rows, columns)}).loaded);
}

Linear Weights::linear(const Field& field, int outputs, Input& input) {
  input.readers.insert(field["weight"].tensor().type);
  return {matrix(field["weight"], outputs, input.width), vector(field["bias"], outputs)};
}

Later<Floats> Weights::vector(const Field& field, int length) {
  if (!field.present()) return {};
  MatrixSource source =
      field.holds<double>() ? constant_vector(field.as<float>(), length) : checked_tensor(field, 1, length);
  return Later(vectors_.emplace_back(Entry<Floats>{field.path(), std::move(source)}).loaded);
}

Later<Floats> Weights::ones(int length) {
  return Later(vectors_.emplace_back(Entry<Floats>{"ones", constant_vector(1, length)}).loaded);
}

Later<Floats> Weights::mapped_vector(const Field& field, int length, float (*map)(float)) {
  const auto read = [=, stored = checked_tensor(field, 1, length)](int /*first_row*/, int /*count*/, std::byte* out) {
    std::vector<float> values = read_floats(stored, 0, 1);
    std::ranges::transform(values, values.begin(), map);
    std::memcpy(out, values.data(), sizeof(float) * length);
  };
  return Later(vectors_.emplace_back(Entry<Floats>{field.path(), {WeightType::F32, 1, length, read}}).loaded);
}

Norm Weights::norm(const Field& field, int width) {
  if (!field.present()) return {};
  field["weight"].require(field["weight"].present(), "a tensor or a number");
  return {vector(field["weight"], width), field["epsilon"].as<float>()};
}

void Weights::count(const Device& device, WeightBytes& bytes) const {
  for (const Entry<Matrix>& entry : matrices_) bytes.add_matrix(device, entry.source, entry.name);
  for (const Entry<Floats>& entry : vectors_) bytes.add_vector(entry.source);
}

// A source is dropped once it is read, since it keeps its file open.
void Weights::load(Device& device) {
  for (Entry<Matrix>& entry : matrices_) entry.loaded = device.load_matrix(std::exchange(entry.source, {}));
  for (Entry<Floats>& entry : vectors_) entry.loaded = load_vector(device, std::exchange(entry.source, {}));
}

MatrixSource constant_vector(float value, int length) {
  return {WeightType::F32, 1, length, [=](int /*first_row*/, int /*count*/, std::byte* out) {
            std::memcpy(out, std::vector(length, value).data(), sizeof value * length);
          }};
}

std::vector<float> read_floats(const MatrixSource& source, int first_row, int rows) {
  std::vector<std::byte> bytes(row_bytes(source.type, source.columns) * rows);
  std::vector<float> values(static_cast<size_t>(rows) * source.columns);
  source.read(first_row, rows, bytes.data());
  dequantize(source.type, bytes.data(), values);
  return values;
}

std::unique_ptr<Floats> load_vector(Device& device, const MatrixSource& source) {
  std::unique_ptr<Floats> floats = device.make_floats(1, source.columns);
  floats->write(0, read_floats(source, 0, 1));
  return floats;
}

}  // namespace rekindle
