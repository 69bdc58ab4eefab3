// Activations, operands, rotations and KV pages in GPU memory.
#pragma once
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"
#include "device/device.h"
#include "host/thread_pool.h"

namespace rekindle::cuda {

// Kernels check nothing, and a card seldom notices a wrong address. So the host checks what it gives them.
void require(bool holds, const char* otherwise);

class CudaFloats final : public Floats {
 public:
  CudaFloats(const Stream& stream, int rows, int width);

  void write(int first_row, std::span<const float> values) override;
  void read(int first_row, std::span<float> values) const override;
  void copy_rows(int first_row, const Floats& from, int from_row, int count) override;
  [[nodiscard]] float* row(int index) const { return memory_.as<float>() + static_cast<size_t>(index) * width; }

 private:
  void require_within(int first_row, size_t count) const;

  const Stream& stream_;
  DeviceMemory memory_;
};

class CudaOperand final : public Operand {
 public:
  CudaOperand(const Stream& stream, int rows, int width, std::span<const WeightType> readers);

  [[nodiscard]] OperandView view() const {
    return {coarse_.as<CoarseInput>(), fine_.as<FineInput>(), half_.as<HalfInput>(), ceil_div(width, kBlock)};
  }

  const int rows;
  const int width;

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
  const bool adjacent_pairs;

 private:
  DeviceMemory table_;
};

// [layer][page + 1][kv_head], where the first page of each layer holds zeros.
class CudaKvStore final : public KvStore {
 public:
  CudaKvStore(const Stream& stream, const KvShape& shape, int pages);

  void copy_page(PageId from, PageId to) override;
  [[nodiscard]] size_t page_bytes() const override { return shape.page_bytes(); }
  void read_page(PageId page, std::byte* out) const override;
  void write_page(PageId page, const std::byte* bytes) override;
  [[nodiscard]] std::byte* layer(int index) const { return memory_.as() + index * layer_bytes(); }

  const KvShape shape;
  const int pages;

 private:
  // What one layer has of a page.
  [[nodiscard]] size_t slice_bytes() const { return page_bytes() / shape.layers; }
  [[nodiscard]] std::byte* first_slice(PageId page) const { return layer(0) + (page + 1) * slice_bytes(); }
  [[nodiscard]] size_t layer_bytes() const { return slice_bytes() * (pages + 1); }
  void copy_slices(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride) const;

  const Stream& stream_;
  DeviceMemory memory_;
  DeviceMemory joined_;  // one page's slices, so that it crosses the bus in one copy
};

}  // namespace rekindle::cuda
