#include "model/parts/weights.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "device/host_access.h"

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

void require_support(const DeviceProfile& device, const MatrixSource& source, const std::string& name) {
  if (const Support support = device.supports(source); !support)
    throw std::invalid_argument(name + " cannot run: " + support.lack);
}

}  // namespace

void WeightBytes::add_matrix(const DeviceProfile& device, const MatrixSource& source, const std::string& name) {
  require_support(device, source, name);
  in_file += device.stored_bytes(source), matrices += device.matrix_bytes(source);
}

void WeightBytes::add_vector(const DeviceProfile& device, const MatrixSource& source) {
  in_file += source.bytes(), vectors += device.floats_bytes(1, source.columns);
}

Later<Matrix> Weights::matrix(const Field& field, int rows, int columns) {
  return Later(
      matrices_.emplace_back(Entry<Matrix>{field.path(), checked_tensor(field, rows, columns), layer_}).loaded);
}

Embedding Weights::embedding(const Field& field, int rows, int columns, bool is_head) {
  const Later<Matrix> on_card = matrix(field, rows, columns);
  matrices_.back().use = is_head ? Use::kLookUpAndProduct : Use::kLookUp;
  return {on_card, Later(host_embedding_)};
}

FeedForward Weights::feed_forward(const Field& spec, Input& input, Input& gated, const Routing* routing) {
  const bool is_dense = routing == nullptr;
  Group& group = groups_.emplace_back(
      Group{layer_, matrices_.size(), is_dense ? 1 : routing->experts, is_dense ? 1 : routing->used});
  group.parts = {linear(spec["gate"], group.experts * gated.width, input),
                 linear(spec["up"], group.experts * gated.width, input),
                 linear(spec["down"], group.experts * input.width, gated), Later(group.cache)};
  for (size_t index = group.first_matrix; index < matrices_.size(); index++)
    matrices_[index].use = is_dense ? Use::kDense : Use::kExperts;
  return group.parts;
}

Linear Weights::linear(const Field& field, int outputs, Input& input) {
  input.readers.insert(field["weight"].tensor().type);
  return {matrix(field["weight"], outputs, input.width), vector(field["bias"], outputs)};
}

Later<Floats> Weights::vector(const Field& field, int length) {
  if (!field.present()) return {};
  MatrixSource source =
      field.holds<double>() ? constant_vector(field.as<float>(), length) : checked_tensor(field, 1, length);
  return Later(vectors_.emplace_back(Entry<Floats>{field.path(), std::move(source), layer_}).loaded);
}

Later<Floats> Weights::ones(int length) {
  return Later(vectors_.emplace_back(Entry<Floats>{"ones", constant_vector(1, length), layer_}).loaded);
}

Later<Floats> Weights::mapped_vector(const Field& field, int length, float (*map)(float)) {
  const auto read = [=, stored = checked_tensor(field, 1, length)](int /*first_row*/, int /*count*/, std::byte* out) {
    std::vector<float> values = read_floats(stored, 0, 1);
    std::ranges::transform(values, values.begin(), map);
    std::memcpy(out, values.data(), sizeof(float) * length);
  };
  return Later(vectors_.emplace_back(Entry<Floats>{field.path(), {WeightType::F32, 1, length, read}, layer_}).loaded);
}

Norm Weights::norm(const Field& field, int width) {
  if (!field.present()) return {};
  field["weight"].require(field["weight"].present(), "a tensor or a number");
  return {vector(field["weight"], width), field["epsilon"].as<float>()};
}

int Weights::experts_in(int layer) const {
  int experts = 0;
  for (const Group& group : groups_) {
    if (group.layer == layer && matrices_[group.first_matrix].use == Use::kExperts)
      experts = experts == 0 ? group.experts : std::min(experts, group.experts);
  }
  return experts;
}

bool Weights::has_dense(int layer) const {
  return std::ranges::any_of(groups_, [&](const Group& group) {
    return group.layer == layer && matrices_[group.first_matrix].use == Use::kDense;
  });
}

bool Weights::is_spilled(const Entry<Matrix>& entry, const Placement& placement) {
  if (entry.use == Use::kDense) return placement.layers[entry.layer].dense_on_host;
  return entry.use == Use::kExperts && placement.layers[entry.layer].frames.has_value();
}

void Weights::count_group(const DeviceProfile& device, const Group& group, const Placement& placement,
                          WeightBytes& bytes) const {
  const Entry<Matrix>&gate = matrices_[group.first_matrix], &up = matrices_[group.first_matrix + 1],
        &down = matrices_[group.first_matrix + 2];
  const size_t gate_and_up = device.matrix_bytes(gate.source) + device.matrix_bytes(up.source);
  const size_t all = gate_and_up + device.matrix_bytes(down.source), one = all / group.experts;
  if (!is_spilled(gate, placement)) {
    bytes.matrices += all, bytes.read_on_card += one * group.used;
    return;
  }
  const bool is_dense = gate.use == Use::kDense;
  const int frames = is_dense ? 0 : placement.layers[group.layer].frames.value_or(0);
  const size_t cached_reads = one * group.used * frames / group.experts;
  bytes.on_host += all, bytes.read_on_card += cached_reads, bytes.read_on_host += one * group.used - cached_reads;
  // A layer's frames take whole lines of the card's cache, as a matrix does.
  if (!is_dense) bytes.frames += (one * frames + 127) / 128 * 128, bytes.frame_in_each_layer += one;
  bytes.staging = std::max(bytes.staging, is_dense ? std::max(gate_and_up, all - gate_and_up) : all);
  bytes.spilled_inputs = std::max({bytes.spilled_inputs, gate.source.columns, down.source.columns});
  bytes.spilled_outputs =
      std::max({bytes.spilled_outputs, is_dense ? 2 * gate.source.rows : 0, group.used * gate.source.columns});
  bytes.spilled_types.insert({gate.source.type, up.source.type, down.source.type});
}

void Weights::count(const DeviceProfile& device, const Placement& placement, int card, WeightBytes& bytes) const {
  for (const auto& [name, source, layer, use, loaded] : matrices_) {
    if (placement.card_of(layer) != card) continue;
    require_support(device, source, name);
    const size_t size = device.matrix_bytes(source);
    const bool multiplies = use == Use::kProduct || use == Use::kLookUpAndProduct;
    bytes.in_file += device.stored_bytes(source), bytes.read_on_card += multiplies ? size : 0;
    if (multiplies || (use == Use::kLookUp && !placement.embedding_on_host)) bytes.matrices += size;
    if (placement.embedding_on_host && (use == Use::kLookUp || use == Use::kLookUpAndProduct)) bytes.on_host += size;
  }
  for (const Group& group : groups_) {
    if (placement.card_of(group.layer) == card) count_group(device, group, placement, bytes);
  }
  for (const Entry<Floats>& entry : vectors_) {
    if (placement.card_of(std::max(entry.layer, kNoLayer)) == card) bytes.add_vector(device, entry.source);
  }
}

// A source is dropped once it is read, since it keeps its file open.
void Weights::load(std::span<Device* const> cards, const Placement& placement) {
  for (Entry<Matrix>& entry : matrices_) {
    Device& device = *cards[placement.card_of(entry.layer)];
    const MatrixSource source = std::exchange(entry.source, {});
    const bool is_host_table =
        placement.embedding_on_host && (entry.use == Use::kLookUp || entry.use == Use::kLookUpAndProduct);
    if (is_spilled(entry, placement)) {
      entry.loaded = device.host_access()->load_host_matrix(source);
    } else if (!is_host_table || entry.use == Use::kLookUpAndProduct) {
      entry.loaded = device.load_matrix(source);
    }
    if (is_host_table) host_embedding_ = device.host_access()->load_host_table(source);
  }
  for (Entry<Floats>& entry : vectors_) {
    Device& device = *cards[placement.card_of(std::max(entry.layer, kNoLayer))];
    const MatrixSource source = std::exchange(entry.source, {});
    const bool is_shared = entry.layer == kSeveralCards && placement.has_several_cards();
    entry.loaded =
        is_shared ? device.host_access()->make_shared_floats(1, source.columns) : device.make_floats(1, source.columns);
    entry.loaded->write(0, read_floats(source, 0, 1));
  }
  for (Group& group : groups_) {
    const auto& [card, dense_on_host, frames] = placement.layers[group.layer];
    if (!frames || matrices_[group.first_matrix].use != Use::kExperts) continue;
    const auto& [gate, up, down, cache] = group.parts;
    group.cache =
        cards[card]->host_access()->make_expert_cache(gate.get(), up.get(), down.get(), group.experts, *frames);
  }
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
