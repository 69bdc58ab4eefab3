#include "device/cuda/matrix.h"

#include <algorithm>
#include <utility>

#include "device/cuda/repack.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {
namespace {

// Small enough to give every thread a part of one matrix, and large enough for the bus's full rate.
constexpr size_t kPieceBytes = size_t{1} << 20;
// That of a line of the cache.
constexpr size_t kAlignment = 128;

}  // namespace

Support CudaMatrix::supports(const MatrixSource& source) {
  if (source.columns % 32 == 0) return {};
  return {"the CUDA back end needs rows of a multiple of 32 values, and these have " + std::to_string(source.columns) +
          ": pass --device cpu"};
}

size_t CudaMatrix::device_bytes(const MatrixSource& source) {
  const size_t bytes = ceil_div(source.rows, kTileRows) * strip_bytes(stored_with_grids(source.type), source.columns);
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

std::shared_ptr<std::byte> Uploader::allocate(size_t bytes) {
  std::shared_ptr<DeviceMemory> arena = arena_.lock();
  if (arena_used_ + bytes > arena_bytes_ || (!arena && arena_used_ > 0)) {
    const auto own = std::make_shared<DeviceMemory>(bytes);
    return {own, own->as()};
  }
  if (!arena) arena_ = arena = std::make_shared<DeviceMemory>(arena_bytes_);
  return {arena, arena->as() + std::exchange(arena_used_, arena_used_ + bytes)};
}

std::unique_ptr<CudaMatrix> Uploader::load(const MatrixSource& source) {
  require(source.rows > 0 && source.columns > 0 && source.columns % 32 == 0 &&
              source.columns % info(source.type).block_values == 0,
          "a matrix's columns are not a multiple of 32 and of its type's block");
  auto matrix = std::make_unique<CudaMatrix>(source, allocate(CudaMatrix::device_bytes(source)));
  const size_t file_row = row_bytes(source.type, source.columns), strip = strip_bytes(source.type, source.columns);
  const int piece_rows = kTileRows * static_cast<int>(std::max<size_t>(kPieceBytes / strip, 1));

  pool_.for_each(ceil_div(source.rows, piece_rows), [&](int piece, int thread) {
    Worker& worker = workers_[thread];
    const int first = piece * piece_rows, count = std::min(piece_rows, source.rows - first);
    worker.rows.resize(count * file_row);
    source.read(first, count, worker.rows.data());
    std::byte* staged = worker.staging.acquire(std::max(kPieceBytes, strip));
    for (int row = 0; row < count; row += kTileRows) {
      repack_strip(source.type, worker.rows.data() + row * file_row, std::min(kTileRows, count - row), source.columns,
                   staged + row / kTileRows * strip);
    }
    worker.staging.upload(stream_, matrix->tiles.get() + first / kTileRows * strip, ceil_div(count, kTileRows) * strip);
  });
  // Kernels read weights without waiting for what was queued before them.
  stream_.wait();
  return matrix;
}

}  // namespace rekindle::cuda
