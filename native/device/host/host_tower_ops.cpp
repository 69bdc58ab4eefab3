#include "device/host/host_tower_ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "device/half.h"

namespace rekindle {
namespace {

// Several running sums, so that a compiler may use vectors without reordering additions.
template <class Term>
float mean_of(const float* values, int count, Term term) {
  std::array<float, 16> sums{};
  int at = 0;
  for (; at + 16 <= count; at += 16) {
    for (int i = 0; i < 16; i++) sums[i] += term(values[at + i]);
  }
  for (; at < count; at++) sums[0] += term(values[at]);
  return std::accumulate(sums.begin(), sums.end(), 0.F) / static_cast<float>(count);
}

}  // namespace

size_t HostTowerOps::store_bytes(const PatchShape& shape) const {
  return HostPatchStore::page_shape(shape).page_bytes() * pages_for(shape.patches);
}

std::unique_ptr<PatchStore> HostTowerOps::make_store(const PatchShape& shape) {
  return std::make_unique<HostPatchStore>(shape);
}

void HostTowerOps::add(const Floats& delta, Floats& stream, RowRange rows) {
  pool_.for_each(rows.count, [&](int row, int /*thread*/) {
    float* sums = host(stream).row(rows.first + row);
    std::transform(sums, sums + stream.width, host(delta).row(row), sums, std::plus());
  });
}

void HostTowerOps::layer_norm(const LayerNormOp& op) {
  const int width = op.stream.width;
  const float *gain = host(op.gain).row(0), *bias = host(op.bias).row(0);
  pool_.for_each(op.rows.count, [&](int row, int /*thread*/) {
    float* values = host(op.stream).row(op.rows.first + row);
    float* out = op.output != nullptr ? host(*op.output).row(row) : values;
    const float mean = mean_of(values, width, [](float x) { return x; });
    const float variance = mean_of(values, width, [=](float x) { return (x - mean) * (x - mean); });
    const float scale = 1 / std::sqrt(variance + op.epsilon);
    for (int i = 0; i < width; i++) out[i] = (values[i] - mean) * scale * gain[i] + bias[i];
  });
}

void HostTowerOps::activate(const Floats& input, int rows, TowerActivation activation, Operand& output) {
  pool_.for_each(rows, [&](int row, int /*thread*/) {
    if (activation == TowerActivation::kNone) {
      std::copy_n(host(input).row(row), input.width, host(output).row(row));
    } else {
      gelu(host(input).row(row), input.width, activation, host(output).row(row));
    }
  });
}

void HostTowerOps::gelu(const float* values, int count, TowerActivation activation, float* out) const {
  std::transform(values, values + count, out, [=](double x) {
    const double sign = activation == TowerActivation::kGelu
                            ? std::erf(x / std::numbers::sqrt2)
                            : std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    return static_cast<float>(x * (1 + sign) / 2);
  });
}

void HostTowerOps::to_halves(const float* values, int count, uint16_t* out) const {
  std::transform(values, values + count, out, float_to_half);
}

HostTowerOps::Head HostTowerOps::rotated_head(const Floats& rows, int row, int head, int size,
                                              const PatchRotation& rotation) {
  Head out{};
  const float* values = host(rows).row(row) + head * size;
  std::copy_n(values, size, out.begin());
  if (rotation.angles == nullptr) return out;
  const int pairs = size / 2, step = rotation.adjacent_pairs ? 2 : 1, apart = rotation.adjacent_pairs ? 1 : pairs;
  const float *cosines = host(*rotation.angles).row(rotation.first_row + row), *sines = cosines + pairs;
  for (int pair = 0, at = 0; pair < pairs; pair++, at += step) {
    out[at] = values[at] * cosines[pair] - values[at + apart] * sines[pair];
    out[at + apart] = values[at] * sines[pair] + values[at + apart] * cosines[pair];
  }
  return out;
}

void HostTowerOps::store(const StorePatchesOp& op) {
  const auto& store = static_cast<const HostPatchStore&>(op.store);
  const int heads = store.shape.heads, size = store.shape.head_size, padded = store.pages.shape.head_size;
  pool_.for_each(heads, [&](int head, int /*thread*/) {
    std::array<uint16_t, kMaxHead> key{};
    for (int row = 0; row < op.slots.count; row++) {
      const int page = (op.slots.first + row) / kPageTokens, slot = (op.slots.first + row) % kPageTokens;
      to_halves(rotated_head(op.keys_values, row, head, size, op.rotation).data(), padded, key.data());
      uint16_t* keys = halves(store.pages.keys(page, 0, head)) + slot;
      for (int d = 0; d < padded; d++) keys[d * kPageTokens] = key[d];
      to_halves(rotated_head(op.keys_values, row, heads + head, size, {}).data(), padded,
                halves(store.pages.values(page, 0, head)) + slot * padded);
    }
  });
}

void HostTowerOps::attend(const AttendPatchesOp& op) {
  const auto& store = static_cast<const HostPatchStore&>(op.store);
  const int size = store.shape.head_size;
  pool_.for_each(store.shape.heads, [&](int head, int /*thread*/) {
    std::vector<Head> keys(op.slots), values(op.slots);
    for (int at = 0; at < op.slots; at++) {
      const int page = at / kPageTokens, slot = at % kPageTokens;
      store.pages.key(page, 0, head, slot).read(keys[at].data());
      store.pages.value(page, 0, head, slot).read(values[at].data());
    }
    std::vector<float> scores(op.slots);
    for (int row = 0; row < op.rows; row++) {
      const Head query = rotated_head(op.queries, row, head, size, op.rotation);
      std::ranges::transform(keys, scores.begin(), [&](const Head& key) {
        return std::inner_product(key.begin(), key.begin() + size, query.begin(), 0.F) /
               std::sqrt(static_cast<float>(size));
      });
      const float peak = std::ranges::max(scores);
      float total = 0;
      for (float& score : scores) total += score = std::exp(score - peak);
      float* out = host(op.output).row(row) + head * size;
      std::fill_n(out, size, 0.F);
      for (int at = 0; at < op.slots; at++) {
        for (int d = 0; d < size; d++) out[d] += scores[at] / total * values[at][d];
      }
    }
  });
}

}  // namespace rekindle
