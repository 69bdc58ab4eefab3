#include "device/host/host_device.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "device/half.h"
#include "host/machine.h"

namespace rekindle {

void HostFloats::write(int first_row, std::span<const float> values) {
  for (size_t at = 0; at < values.size(); at += width)
    std::copy_n(&values[at], std::min<size_t>(width, values.size() - at), row(first_row++));
}
void HostFloats::read(int first_row, std::span<float> values) const {
  for (size_t at = 0; at < values.size(); at += width)
    std::copy_n(row(first_row++), std::min<size_t>(width, values.size() - at), &values[at]);
}

void HostFloats::copy_rows(int first_row, const Floats& from, int from_row, int count) {
  for (int i = 0; i < count; i++) std::copy_n(host(from).row(from_row + i), width, row(first_row + i));
}

void HostKvVector::write(const float* values) const {
  if (type == KvType::kF16) {
    for (int i = 0; i < size; i++) halves(first)[i * stride] = float_to_half(values[i]);
    return;
  }
  for (int block = 0; block < size / kKvBlock; block++) {
    const int begin = block * kKvBlock, end = begin + kKvBlock;
    float peak = 0;
    // A NaN reaches the scale, so that it is not hidden from the check of the logits.
    for (int i = begin; i < end; i++) peak = std::isnan(values[i]) ? values[i] : std::max(peak, std::abs(values[i]));
    scales[block * stride] = float_to_half(peak / 127);
    const float scale = half_to_float(scales[block * stride]);
    for (int i = begin; i < end; i++) {
      const float code = scale > 0 && std::isfinite(scale) ? std::rint(values[i] / scale) : 0;
      reinterpret_cast<int8_t*>(first)[i * stride] = static_cast<int8_t>(std::clamp(code, -127.F, 127.F));
    }
  }
}

void HostKvVector::read(float* out) const {
  for (int i = 0; i < size; i++) {
    out[i] = type == KvType::kF16 ? half_to_float(halves(first)[i * stride])
                                  : half_to_float(scales[i / kKvBlock * stride]) *
                                        static_cast<float>(reinterpret_cast<const int8_t*>(first)[i * stride]);
  }
}

HostKvVector HostKvStore::key(PageId page, int layer, int head, int slot) const {
  std::byte* all = keys(page, layer, head);
  const int size = shape.head_size;
  return {shape.type, size, all + (shape.type == KvType::kF16 ? 2 : 1) * slot, halves(all + size * kPageTokens) + slot,
          kPageTokens};
}

HostKvVector HostKvStore::value(PageId page, int layer, int head, int slot) const {
  std::byte* all = values(page, layer, head);
  const int size = shape.head_size;
  return {shape.type, size, all + (shape.type == KvType::kF16 ? 2 : 1) * slot * size,
          halves(all + size * kPageTokens) + slot * size / kKvBlock, 1};
}

void HostKvStore::copy_page(PageId from, PageId to) {
  std::memcpy(keys(to, 0, 0), keys(from, 0, 0), shape.page_bytes());
}

void HostKvStore::read_page(PageId page, std::byte* out) const { std::memcpy(out, keys(page, 0, 0), page_bytes()); }

void HostKvStore::write_page(PageId page, const std::byte* bytes) {
  std::memcpy(keys(page, 0, 0), bytes, page_bytes());
}

void HostRope::angles(const RopePosition& position, float* out) const {
  const int pairs = static_cast<int>(spec.frequencies.size());
  for (int j = 0; j < pairs; j++) {
    const double angle = position[spec.sections.part_of(j)] * spec.frequencies[j];
    out[j] = static_cast<float>(spec.scale * std::cos(angle));
    out[pairs + j] = static_cast<float>(spec.scale * std::sin(angle));
  }
}

void HostRope::rotate(float* head, const float* angles) const {
  const size_t pairs = spec.frequencies.size();
  const auto turn = [&](size_t j, float& first, float& second) {
    const float x = first, y = second, cosine = angles[j], sine = angles[pairs + j];
    first = x * cosine - y * sine;
    second = x * sine + y * cosine;
  };
  if (spec.adjacent_pairs) {
    for (size_t j = 0; j < pairs; j++) turn(j, head[2 * j], head[2 * j + 1]);
  } else {
    for (size_t j = 0; j < pairs; j++) turn(j, head[j], head[pairs + j]);
  }
}

class HostDevice::HostProgram final : public Program {
 public:
  HostProgram(HostDevice& device, std::function<void()> operations)
      : device_(device), operations_(std::move(operations)) {}
  void run(const Batch& batch) override { run_once(batch, operations_); }
  void run_once(const Batch& batch, const std::function<void()>& operations) override {
    device_.begin(batch);
    operations();
  }

 private:
  HostDevice& device_;
  std::function<void()> operations_;
};

size_t HostDevice::free_bytes() const { return available_memory(); }

Support HostDevice::supports(const DeltaShape& shape) const {
  const auto fits = [](int size) { return size % 16 == 0 && size <= kLargestHostHead; };
  if (fits(shape.key_size) && fits(shape.value_size)) return {};
  return {"its keys and values have " + std::to_string(shape.key_size) + " and " + std::to_string(shape.value_size) +
          " values, not multiples of 16 up to " + std::to_string(kLargestHostHead)};
}

Support HostDevice::supports(const KvShape& shape) const {
  const std::string size = std::to_string(shape.head_size);
  if (shape.head_size % 16 != 0 || shape.head_size > kLargestHostHead)
    return {"its head size is " + size + ", not a multiple of 16 up to " + std::to_string(kLargestHostHead)};
  if (shape.type == KvType::kQ8_0 && shape.head_size % kKvBlock != 0)
    return {"q8_0 KV needs a head size that is a multiple of 32, and this one is " + size + ": pass --kv-type f16"};
  return {};
}

std::unique_ptr<Floats> HostDevice::make_floats(int rows, int width) {
  return std::make_unique<HostFloats>(rows, width);
}

std::unique_ptr<Operand> HostDevice::make_operand(int rows, int width, std::span<const WeightType> /*readers*/) {
  return std::make_unique<HostOperand>(rows, width);
}

std::unique_ptr<Rope> HostDevice::make_rope(const RopeSpec& spec, int /*positions*/) {
  return std::make_unique<HostRope>(spec);
}

std::unique_ptr<KvStore> HostDevice::make_kv_store(const KvShape& shape, int pages) {
  return std::make_unique<HostKvStore>(shape, pages);
}

std::unique_ptr<Program> HostDevice::make_program(const BatchLimits& /*limits*/, std::function<void()> operations) {
  return std::make_unique<HostProgram>(*this, std::move(operations));
}

void HostDevice::join(const Floats& left, const Floats& right, Operand& output) {
  pool_.for_each(count(RowSet::kAll), [&](int row, int /*thread*/) {
    std::copy_n(host(right).row(row), right.width, std::copy_n(host(left).row(row), left.width, host(output).row(row)));
  });
}

void HostDevice::convolve(const ConvolveOp& op) {
  const int width = op.input.width, groups = width / op.group_size;
  for (const Segment& segment : batch_->segments) {
    pool_.for_each(segment.rows, [&](int index, int /*thread*/) {
      const int row = segment.first_row + index;
      float* output = host(op.output).row(row);
      std::fill_n(output, width, 0.F);
      for (int tap = 0; tap < op.taps && tap <= index; tap++) {
        const float* input = host(op.input).row(row - tap);
        const float* base = host(op.base).row(0) + (op.first_tap + tap) * width;
        const float* dynamic = host(op.dynamic).row(row) + (op.first_tap + tap) * groups;
        for (int column = 0; column < width; column++)
          output[column] += (base[column] + dynamic[column / op.group_size]) * input[column];
      }
    });
  }
}

void HostDevice::add(const AddOp& op) {
  pool_.for_each(count(RowSet::kAll), [&](int row, int /*thread*/) {
    const float share = op.gates != nullptr ? 1 / (1 + std::exp(-*host(*op.gates).row(row))) : 1;
    float* total = host(op.total).row(row);
    std::transform(total, total + op.total.width, host(op.values).row(row), total, plus_times(share));
  });
}

void HostDevice::tap(const TapOp& op) {
  pool_.for_each(count(RowSet::kAll), [&](int row, int /*thread*/) {
    const float* residual = host(op.residual).row(row);
    std::transform(residual, residual + op.residual.width, host(op.delta).row(row),
                   host(op.output).row(row) + op.first_column, plus_times(op.delta_scale, op.sum_scale));
  });
}

void HostDevice::cap_logits(Floats& logits, float scale, float cap) {
  constexpr int kPiece = 4096;
  const int pieces = (logits.width + kPiece - 1) / kPiece;
  pool_.for_each(count(RowSet::kScored) * pieces, [&](int task, int /*thread*/) {
    const int first = task % pieces * kPiece;
    for (float& logit : std::span(host(logits).row(task / pieces) + first, std::min(kPiece, logits.width - first)))
      logit = cap > 0 ? cap - 2 * cap / (std::exp(logit * (2 * scale / cap)) + 1) : logit * scale;
  });
}

std::vector<Sample> HostDevice::sample(const Floats& logits, std::span<const SampleRequest> requests) {
  std::vector<Sample> samples(requests.size());
  pool_.for_each(static_cast<int>(requests.size()), [&](int row, int thread) {
    samples[row] = samplers_[thread].sample({host(logits).row(row), static_cast<size_t>(logits.width)}, requests[row]);
  });
  return samples;
}

int HostDevice::count(RowSet rows) const {
  return static_cast<int>(rows == RowSet::kAll ? batch_->tokens.size() : batch_->scored_rows.size());
}

int HostDevice::source_row(RowSet rows, int index) const {
  return rows == RowSet::kAll ? index : batch_->scored_rows[index];
}

std::string HostDevice::description() const {
  return "cpu (" + kernels_ + ", " + std::to_string(pool_.size()) + (pool_.size() == 1 ? " thread)" : " threads)");
}

// A CPU is at full speed well before a GPU is, and a shorter step answers a cancel sooner.
DeviceTraits HostDevice::traits() const {
  return {.shares_host_memory = true,
          .chunk_tokens = 256,
          .chunk_tokens_with_experts = 256,
          .chunk_tokens_beside_streams = 48,
          .tile_rows = 1,
          .tower_patches = 256};
}

}  // namespace rekindle
