// KV pages in GPU memory.
#pragma once
#include "device/cuda/page_transfers.h"
#include "device/device.h"

namespace rekindle::cuda {

// [layer][page + 1][kv_head], where the first page of each layer holds zeros.
class CudaKvStore final : public KvStore {
 public:
  CudaKvStore(const Stream& stream, PageTransfers& transfers, const KvShape& shape, int pages);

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
  PageTransfers& transfers_;
  DeviceMemory memory_;
};

}  // namespace rekindle::cuda
