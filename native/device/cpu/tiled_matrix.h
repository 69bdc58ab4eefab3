// Weights in main memory, as the CPU's products read them.
#pragma once
#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "device/cpu/kernels.h"
#include "device/cpu/tiles.h"
#include "device/device.h"
#include "host/mapped_memory.h"

namespace rekindle::cpu {

struct TiledMatrix final : Matrix {
  TiledMatrix(const MatrixSource& source, int tile_rows) : Matrix(source), layout{type, columns, tile_rows} {}
  [[nodiscard]] int tile_count() const { return divide_up(rows, layout.tile_rows); }
  [[nodiscard]] std::byte* tile(int index) const { return tiles + index * layout.tile_bytes(); }

  TileLayout layout;
  std::shared_ptr<MappedMemory> slab;
  std::byte* tiles = nullptr;
};

// Buffers of prepared inputs are made of these.
struct alignas(64) CacheLine {
  std::array<std::byte, 64> bytes;
};

inline std::byte* grow_to(std::vector<CacheLine>& buffer, size_t bytes) {
  buffer.resize(std::max(buffer.size(), (bytes + sizeof(CacheLine) - 1) / sizeof(CacheLine)));
  return reinterpret_cast<std::byte*>(buffer.data());
}

}  // namespace rekindle::cpu
