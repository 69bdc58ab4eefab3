#include "device/cuda/kv_store.h"

#include "device/cuda/kernels/attention.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {

CudaKvStore::CudaKvStore(const Stream& stream, PageTransfers& transfers, const KvShape& shape, int pages)
    : shape(shape), pages(pages), stream_(stream), transfers_(transfers) {
  require(static_cast<bool>(CardProfile::supports_heads(shape)), "there is no kernel for a head size");
  memory_ = DeviceMemory(layer_bytes() * shape.layers);
  for (int index = 0; index < shape.layers; index++) stream.zero(layer(index), slice_bytes());
}

void CudaKvStore::copy_slices(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride) const {
  constexpr size_t kUnit = sizeof(uint4);
  launch_copy_page(stream_,
                   {reinterpret_cast<const uint4*>(from), reinterpret_cast<uint4*>(to), from_stride / kUnit,
                    to_stride / kUnit, static_cast<int>(slice_bytes() / kUnit)},
                   shape.layers);
}

void CudaKvStore::copy_page(PageId from, PageId to) {
  require(from >= 0 && from < pages && to >= 0 && to < pages, "a page to copy is outside the store");
  copy_slices(first_slice(from), layer_bytes(), first_slice(to), layer_bytes());
}

void CudaKvStore::read_page(PageId page, std::byte* out) const {
  require(page >= 0 && page < pages, "a page to read is outside the store");
  transfers_.download(out, page_bytes(),
                      [&](std::byte* joined) { copy_slices(first_slice(page), layer_bytes(), joined, slice_bytes()); });
}

void CudaKvStore::write_page(PageId page, const std::byte* bytes) {
  require(page >= 0 && page < pages, "a page to write is outside the store");
  transfers_.upload(bytes, page_bytes(), [&](const std::byte* joined) {
    copy_slices(joined, slice_bytes(), first_slice(page), layer_bytes());
  });
}

}  // namespace rekindle::cuda
