// Where an image's patches lie, and what a tower takes from their places.
#pragma once
#include <span>
#include <vector>

#include "device/tower_ops.h"

namespace rekindle {

// The tower keeps patches window by window, and within a window cell by cell. A cell becomes one row of the prompt.
class PatchGrid {
 public:
  struct Place {
    int row;
    int column;
  };

  PatchGrid() = default;
  PatchGrid(int rows, int columns, int window_side, int cell_side);

  [[nodiscard]] int patches() const { return static_cast<int>(places_.size()); }
  [[nodiscard]] const std::vector<RowRange>& windows() const { return windows_; }
  // Counted row by row.
  [[nodiscard]] int cell_of(int patch) const;

  // From RGB bytes to values between -1 and 1, ordered by channel, y and x.
  void read_pixels(int patch, std::span<const uint8_t> pixels, int patch_size, float* out) const;
  // Adds a bilinear sample of a square table, outside which lie zeros.
  void add_position(int patch, std::span<const float> table, int side, bool by_columns, std::span<float> out) const;
  // Cosines, then sines. The first half of the pairs turns with the column, and the second with the row.
  void write_angles(int patch, double base, std::span<float> out) const;

 private:
  int rows_ = 0;
  int columns_ = 0;
  int cell_side_ = 1;
  std::vector<Place> places_;
  std::vector<RowRange> windows_;
};

}  // namespace rekindle
