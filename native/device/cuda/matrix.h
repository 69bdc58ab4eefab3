// Weights on the GPU, and their way there.
#pragma once
#include <vector>

#include "device/cuda/runtime.h"
#include "device/device.h"
#include "host/thread_pool.h"

namespace rekindle::cuda {

class CudaMatrix final : public Matrix {
 public:
  explicit CudaMatrix(const MatrixSource& source);

  const DeviceMemory tiles;
};

inline const void* tiles_of(const Matrix& matrix) { return static_cast<const CudaMatrix&>(matrix).tiles.as(); }

// Each thread reads and repacks a piece while the others' pieces cross the bus.
class Uploader {
 public:
  Uploader(const Stream& stream, ThreadPool& pool) : stream_(stream), pool_(pool), workers_(pool.size()) {}

  std::unique_ptr<CudaMatrix> load(const MatrixSource& source);

 private:
  struct Worker {
    std::vector<std::byte> rows;
    Staging staging;
  };

  const Stream& stream_;
  ThreadPool& pool_;
  std::vector<Worker> workers_;
};

}  // namespace rekindle::cuda
