#include "device/cuda/resources.h"

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <string>

#include "device/cuda/kernels/matmul.h"
#include "device/cuda/kernels/rows.h"

namespace rekindle::cuda {
namespace {

DeviceMemory zeroed(const Stream& stream, size_t bytes) {
  DeviceMemory memory(bytes);
  stream.zero(memory.as(), bytes);
  return memory;
}

}  // namespace

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(std::string("the CUDA back end cannot run this: ") + otherwise);
}

void require_selected(int card) {
  require(card == kAnyCard || card == selected_card(), "an operation mixes the memory of two cards");
}

CudaFloats::CudaFloats(const Stream& stream, int rows, int width, Home home)
    : Floats(rows, width), card(home == Home::kHost ? kAnyCard : selected_card()), stream_(stream) {
  const size_t bytes = sizeof(float) * rows * width;
  if (home == Home::kCard) {
    memory_ = zeroed(stream, bytes), values_ = memory_.as<float>();
  } else {
    pinned_ = PinnedMemory(bytes), values_ = pinned_.as<float>();
    std::memset(values_, 0, bytes);
  }
}

void CudaFloats::require_within(int first_row, size_t count) const {
  require(first_row >= 0 && static_cast<size_t>(first_row) * width + count <= static_cast<size_t>(rows) * width,
          "a copy runs past the last row");
}

// It waits, since kernels read gains as they do weights: before the kernel ahead of them has ended.
void CudaFloats::write(int first_row, std::span<const float> values) {
  require_within(first_row, values.size());
  if (card != kAnyCard) stream_.upload(row(first_row), values.data(), values.size_bytes());
  stream_.wait();
  if (card == kAnyCard) std::memcpy(row(first_row), values.data(), values.size_bytes());
}

void CudaFloats::read(int first_row, std::span<float> values) const {
  require_within(first_row, values.size());
  if (card != kAnyCard) stream_.download(values.data(), row(first_row), values.size_bytes());
  stream_.wait();
  if (card == kAnyCard) std::memcpy(values.data(), row(first_row), values.size_bytes());
}

void CudaFloats::copy_rows(int first_row, const Floats& from, int from_row, int count) {
  const auto& source = static_cast<const CudaFloats&>(from);
  require(from.width == width && count > 0, "rows to copy differ in width, or there are none");
  require_within(first_row, static_cast<size_t>(count) * width);
  source.require_within(from_row, static_cast<size_t>(count) * width);
  stream_.select(), require_selected(source.card);
  launch_copy_rows(stream_, {source.row(from_row), nullptr, row(first_row), width, width}, count);
}

CudaOperand::CudaOperand(const Stream& stream, int rows, int width, std::span<const WeightType> readers)
    : rows(rows), width(width) {
  require(width % 32 == 0, "a width is not a multiple of 32");
  for (const WeightType type : readers) {
    const InputForm form = input_form(type);
    DeviceMemory& memory = form == InputForm::kCoarse ? coarse_ : form == InputForm::kFine ? fine_ : half_;
    if (memory.size() == 0) memory = zeroed(stream, form_bytes(form, rows, width));
  }
}

float* rows_of(const Floats& floats, int rows, int width) {
  require(floats.rows >= rows && floats.width == width, "an operation's floats have the wrong shape");
  const auto& own = static_cast<const CudaFloats&>(floats);
  require_selected(own.card);
  return own.row(0);
}

float* optional_rows_of(const Floats* floats, int rows, int width) {
  return floats != nullptr ? rows_of(*floats, rows, width) : nullptr;
}

OperandView view_of(const Operand& operand, int rows, int width) {
  const auto& own = static_cast<const CudaOperand&>(operand);
  require(own.rows >= rows && own.width == width, "an operation's operand has the wrong shape");
  require_selected(own.card);
  return own.view();
}

CudaRope::CudaRope(const Stream& stream, ThreadPool& pool, const RopeSpec& spec, int positions)
    : positions(positions),
      pairs(static_cast<int>(spec.frequencies.size())),
      turning_pairs(count_turning_pairs(spec)),
      adjacent_pairs(spec.adjacent_pairs),
      sections(spec.sections),
      table_(sizeof(float2) * positions * turning_pairs) {
  std::vector<float2> table(static_cast<size_t>(positions) * turning_pairs);
  pool.for_each(positions, [&](int position, int /*thread*/) {
    for (int pair = 0; pair < turning_pairs; pair++) {
      const double angle = position * spec.frequencies[pair];
      table[static_cast<size_t>(position) * turning_pairs + pair] = {static_cast<float>(std::cos(angle) * spec.scale),
                                                                     static_cast<float>(std::sin(angle) * spec.scale)};
    }
  });
  stream.upload(table_.as(), table.data(), table_.size());
  stream.wait();
}

}  // namespace rekindle::cuda
