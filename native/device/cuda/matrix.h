// Weights on the GPU, and their way there.
#pragma once
#include <vector>

#include "device/cuda/runtime.h"
#include "device/device.h"
#include "device/weights/convert.h"
#include "host/thread_pool.h"

namespace rekindle::cuda {

class CudaMatrix final : public Matrix {
 public:
  CudaMatrix(const MatrixSource& source, std::shared_ptr<std::byte> tiles) : Matrix(source), tiles(std::move(tiles)) {}

  static Support supports(const MatrixSource& source);
  // With the padding of its rows and columns.
  static size_t device_bytes(const MatrixSource& source);

  const std::shared_ptr<std::byte> tiles;  // shares the ownership of its arena
};

inline const void* tiles_of(const Matrix& matrix) { return static_cast<const CudaMatrix&>(matrix).tiles.get(); }

// Each thread reads and repacks a piece while the others' pieces cross the bus.
class Uploader {
 public:
  Uploader(const Stream& stream, ThreadPool& pool) : stream_(stream), pool_(pool), workers_(pool.size()) {}

  // The next matrices share one allocation of this size, since the driver would round each of theirs up to 2 MiB.
  void open_arena(size_t bytes) { arena_bytes_ = bytes, arena_used_ = 0, arena_.reset(); }
  std::unique_ptr<CudaMatrix> load(const MatrixSource& source);

 private:
  struct Worker {
    std::vector<std::byte> rows;
    Staging staging;
  };

  std::shared_ptr<std::byte> allocate(size_t bytes);

  const Stream& stream_;
  ThreadPool& pool_;
  std::weak_ptr<DeviceMemory> arena_;  // its matrices own it
  size_t arena_bytes_ = 0;
  size_t arena_used_ = 0;
  std::vector<Worker> workers_;
};

}  // namespace rekindle::cuda
