// Activations, operands and rotations in GPU memory.
#pragma once
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/profile.h"
#include "device/cuda/runtime.h"
#include "device/device.h"
#include "host/thread_pool.h"

namespace rekindle::cuda {

// Kernels check nothing, and a card seldom notices a wrong address. So the host checks what it gives them.
void require(bool holds, const char* otherwise);

// What lies in pinned host memory belongs to no card.
inline constexpr int kAnyCard = -1;
// A card cannot reach another's memory.
void require_selected(int card);

class CudaFloats final : public Floats {
 public:
  enum class Home : bool { kCard, kHost };

  CudaFloats(const Stream& stream, int rows, int width, Home home = Home::kCard);

  void write(int first_row, std::span<const float> values) override;
  void read(int first_row, std::span<float> values) const override;
  void copy_rows(int first_row, const Floats& from, int from_row, int count) override;
  [[nodiscard]] float* row(int index) const { return values_ + static_cast<size_t>(index) * width; }

  const int card;

 private:
  void require_within(int first_row, size_t count) const;

  const Stream& stream_;
  DeviceMemory memory_;
  PinnedMemory pinned_;
  float* values_;  // in one of the two
};

class CudaOperand final : public Operand {
 public:
  CudaOperand(const Stream& stream, int rows, int width, std::span<const WeightType> readers);

  [[nodiscard]] OperandView view() const {
    return {coarse_.as<CoarseInput>(), fine_.as<FineInput>(), half_.as<HalfInput>(), ceil_div(width, kBlock)};
  }

  const int rows;
  const int width;
  const int card = selected_card();

 private:
  DeviceMemory coarse_;
  DeviceMemory fine_;
  DeviceMemory half_;
};

// The rows of an operation's floats, which must be as many and as wide as it takes them to be.
float* rows_of(const Floats& floats, int rows, int width);
float* optional_rows_of(const Floats* floats, int rows, int width);
OperandView view_of(const Operand& operand, int rows, int width);

// The host computes the table in doubles: a float angle is too coarse at far positions.
class CudaRope final : public Rope {
 public:
  CudaRope(const Stream& stream, ThreadPool& pool, const RopeSpec& spec, int positions);

  [[nodiscard]] const float2* table() const { return table_.as<float2>(); }

  const int positions;
  const int pairs;
  const int turning_pairs;
  const bool adjacent_pairs;
  const RopeSections sections;

 private:
  DeviceMemory table_;
};

}  // namespace rekindle::cuda
