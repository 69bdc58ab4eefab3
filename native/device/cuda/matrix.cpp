#include "device/cuda/matrix.h"

#include <algorithm>
#include <utility>

#include "device/cuda/repack.h"

namespace rekindle::cuda {
namespace {

// Small enough to give every thread a part of one matrix, and large enough for the bus's full rate.
constexpr size_t kPieceBytes = size_t{1} << 20;

}  // namespace

const std::byte* tiles_of(const Matrix& matrix) {
  const auto& own = static_cast<const CudaMatrix&>(matrix);
  require_selected(own.card);
  return own.host_tiles ? own.host_tiles->on_card() : own.tiles.get();
}

const std::byte* host_tiles_of(const Matrix& matrix) {
  require(is_on_host(matrix), "an operation has some of its matrices on the card, and some on the host");
  return static_cast<const CudaMatrix&>(matrix).host_tiles->on_host();
}

std::shared_ptr<std::byte> Uploader::allocate(size_t bytes) {
  stream_.select();
  std::shared_ptr<DeviceMemory> arena = arena_.lock();
  if (arena_used_ + bytes > arena_bytes_ || (!arena && arena_used_ > 0)) {
    const auto own = std::make_shared<DeviceMemory>(bytes);
    return {own, own->as()};
  }
  if (!arena) arena_ = arena = std::make_shared<DeviceMemory>(arena_bytes_);
  return {arena, arena->as() + std::exchange(arena_used_, arena_used_ + bytes)};
}

template <class Place>
void Uploader::repack(const MatrixSource& source, Place place) {
  require(source.rows > 0 && source.columns > 0 && source.columns % 32 == 0 &&
              source.columns % info(source.type).block_values == 0,
          "a matrix's columns are not a multiple of 32 and of its type's block");
  const size_t file_row = row_bytes(source.type, source.columns), strip = strip_bytes(source.type, source.columns);
  const int piece_rows = kTileRows * static_cast<int>(std::max<size_t>(kPieceBytes / strip, 1));

  pool_.for_each(ceil_div(source.rows, piece_rows), [&](int piece, int thread) {
    Worker& worker = workers_[thread];
    const int first = piece * piece_rows, count = std::min(piece_rows, source.rows - first);
    worker.rows.resize(count * file_row);
    source.read(first, count, worker.rows.data());
    place(worker, first / kTileRows * strip, ceil_div(count, kTileRows) * strip, [&](std::byte* to) {
      for (int row = 0; row < count; row += kTileRows) {
        repack_strip(source.type, worker.rows.data() + row * file_row, std::min(kTileRows, count - row), source.columns,
                     to + row / kTileRows * strip);
      }
    });
  });
}

std::unique_ptr<CudaMatrix> Uploader::load(const MatrixSource& source) {
  auto matrix = std::make_unique<CudaMatrix>(source, allocate(tiled_bytes(source)));
  repack(source, [&](Worker& worker, size_t offset, size_t bytes, const auto& write) {
    stream_.select();
    write(worker.staging.acquire(std::max(kPieceBytes, bytes)));
    worker.staging.upload(stream_, matrix->tiles.get() + offset, bytes);
  });
  // Kernels read weights without waiting for what was queued before them.
  stream_.wait();
  return matrix;
}

// Each matrix is pinned by itself, so that no single call takes long enough to look like a hang.
std::unique_ptr<CudaMatrix> Uploader::load_on_host(const MatrixSource& source) {
  auto memory = std::make_unique<RegisteredMemory>(tiled_bytes(source));
  repack(source, [&](Worker& /*worker*/, size_t offset, size_t /*bytes*/, const auto& write) {
    write(memory->on_host() + offset);
  });
  stream_.select();
  memory->pin(pinned_bytes_);
  pinned_bytes_ += tiled_bytes(source);
  return std::make_unique<CudaMatrix>(source, std::move(memory));
}

}  // namespace rekindle::cuda
