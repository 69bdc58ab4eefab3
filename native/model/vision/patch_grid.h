// Where an image's patches lie, and what a tower takes from their places.
#pragma once
#include <span>
#include <vector>

#include "device/tower_ops.h"

namespace rekindle {

// How a position table is stretched over the patches. models/vision/spec.ts explains each.
enum class PositionOrder : uint8_t { kRows, kColumns, kCorners, kAxes };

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

  // From RGB bytes to values between -1 and 1, ordered by channel, y and x, or with the channel last.
  void read_pixels(int patch, std::span<const uint8_t> pixels, int patch_size, bool channels_last, float* out) const;
  // Adds a bilinear sample of a square table, outside which lie zeros. With kAxes it adds two of the table's rows.
  void add_position(int patch, std::span<const float> table, int side, PositionOrder order, std::span<float> out) const;
  // Cosines, then sines. Half of the pairs turn with the column, and half with the row.
  void write_angles(int patch, double base, bool rows_first, std::span<float> out) const;

 private:
  int rows_ = 0;
  int columns_ = 0;
  int cell_side_ = 1;
  std::vector<Place> places_;
  std::vector<RowRange> windows_;
};

}  // namespace rekindle
