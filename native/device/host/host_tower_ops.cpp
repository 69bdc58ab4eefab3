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

void clamp_all(float* values, int count, Bounds bounds) {
  if (bounds != Bounds{}) std::transform(values, values + count, values, [=](float x) { return bounds.clamp(x); });
}

}  // namespace

size_t HostDevice::patch_store_bytes(const PatchShape& shape) const {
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
  const int width = op.gain.width;
  const float *gain = host(op.gain).row(0), *bias = op.bias != nullptr ? host(*op.bias).row(0) : nullptr;
  pool_.for_each(op.rows.count, [&](int row, int /*thread*/) {
    for (int first = 0; first < op.stream.width; first += width) {
      float* values = host(op.stream).row(op.rows.first + row) + first;
      float* out = op.output != nullptr ? host(*op.output).row(row) : values;
      const float mean = bias != nullptr ? mean_of(values, width, [](float x) { return x; }) : 0;
      const float variance = mean_of(values, width, [=](float x) { return (x - mean) * (x - mean); });
      const float scale = 1 / std::sqrt(variance + op.epsilon);
      for (int i = 0; i < width; i++) out[i] = (values[i] - mean) * scale * gain[i];
      if (bias != nullptr) std::transform(out, out + width, bias, out, std::plus());
      clamp_all(out, width, op.bounds);
    }
  });
}

void HostTowerOps::activate(const ActivateOp& op) {
  const int width = op.input.width;
  pool_.for_each(op.rows, [&](int row, int /*thread*/) {
    float* out = host(op.output).row(row);
    if (op.activation == TowerActivation::kNone) {
      std::copy_n(host(op.input).row(row), width, out);
    } else {
      gelu(host(op.input).row(row), width, op.activation, out);
    }
    if (op.factors != nullptr) std::transform(out, out + width, host(*op.factors).row(row), out, std::multiplies());
    clamp_all(out, width, op.bounds);
  });
}

void HostTowerOps::clamp(Floats& values, int rows, Bounds bounds) {
  pool_.for_each(rows, [&](int row, int /*thread*/) { clamp_all(host(values).row(row), values.width, bounds); });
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
  const int pairs = size / 2, apart = rotation.pair_distance;
  const float *cosines = host(*rotation.angles).row(rotation.first_row + row), *sines = cosines + pairs;
  for (int first = 0; first < pairs; first += apart) {
    for (int pair = first, at = 2 * first; pair < first + apart; pair++, at++) {
      out[at] = values[at] * cosines[pair] - values[at + apart] * sines[pair];
      out[at + apart] = values[at] * sines[pair] + values[at + apart] * cosines[pair];
    }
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
      to_halves(rotated_head(op.keys, row, head, size, op.rotation).data(), padded, key.data());
      uint16_t* keys = halves(store.pages.keys(page, 0, head)) + slot;
      for (int d = 0; d < padded; d++) keys[d * kPageTokens] = key[d];
      to_halves(rotated_head(op.values, row, head, size, {}).data(), padded,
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
      clamp_all(out, size, op.bounds);
    }
  });
}

}  // namespace rekindle
