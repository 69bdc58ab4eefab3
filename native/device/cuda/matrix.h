// Weights on the GPU, and their way there.
#pragma once
#include <vector>

#include "device/cuda/resources.h"
#include "device/weights/convert.h"
#include "host/thread_pool.h"

namespace rekindle::cuda {

class CudaMatrix final : public Matrix {
 public:
  CudaMatrix(const MatrixSource& source, std::shared_ptr<std::byte> tiles)
      : Matrix(source), card(selected_card()), tiles(std::move(tiles)) {}
  CudaMatrix(const MatrixSource& source, std::unique_ptr<RegisteredMemory> host_tiles)
      : Matrix(source), card(kAnyCard), host_tiles(std::move(host_tiles)) {}

  const int card;
  // It has one of these two.
  const std::shared_ptr<std::byte> tiles;  // shares the ownership of its arena
  const std::unique_ptr<RegisteredMemory> host_tiles;
};

inline bool is_on_host(const Matrix& matrix) { return static_cast<const CudaMatrix&>(matrix).card == kAnyCard; }
// As the selected card addresses them.
const std::byte* tiles_of(const Matrix& matrix);
// As the CPU addresses those of a matrix on the host.
const std::byte* host_tiles_of(const Matrix& matrix);

// Each thread reads and repacks a piece while the others' pieces cross the bus.
class Uploader {
 public:
  Uploader(const Stream& stream, ThreadPool& pool) : stream_(stream), pool_(pool), workers_(pool.size()) {}

  // The next matrices share one allocation of this size, since the driver would round each of theirs up to 2 MiB.
  void open_arena(size_t bytes) { arena_bytes_ = bytes, arena_used_ = 0, arena_.reset(); }
  std::unique_ptr<CudaMatrix> load(const MatrixSource& source);
  std::unique_ptr<CudaMatrix> load_on_host(const MatrixSource& source);
  // From the arena, while that lasts.
  std::shared_ptr<std::byte> allocate(size_t bytes);

 private:
  struct Worker {
    std::vector<std::byte> rows;
    Staging staging;
  };

  // Calls `place` for each piece, with its offset among the tiles, its bytes, and a function that writes it somewhere.
  template <class Place>
  void repack(const MatrixSource& source, Place place);

  const Stream& stream_;
  ThreadPool& pool_;
  std::weak_ptr<DeviceMemory> arena_;  // its matrices own it
  size_t arena_bytes_ = 0;
  size_t arena_used_ = 0;
  size_t pinned_bytes_ = 0;
  std::vector<Worker> workers_;
};

}  // namespace rekindle::cuda
