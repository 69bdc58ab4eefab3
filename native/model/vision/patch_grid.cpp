#include "model/vision/patch_grid.h"

#include <algorithm>
#include <cmath>

namespace rekindle {

PatchGrid::PatchGrid(int rows, int columns, int window_side, int cell_side)
    : rows_(rows), columns_(columns), cell_side_(cell_side) {
  const auto add_window = [&](int top, int left) {
    const int first = patches();
    for (int row = top; row < std::min(rows, top + window_side); row += cell_side) {
      for (int column = left; column < std::min(columns, left + window_side); column += cell_side) {
        for (int i = 0; i < cell_side * cell_side; i++)
          places_.push_back({row + i / cell_side, column + i % cell_side});
      }
    }
    windows_.push_back({first, patches() - first});
  };
  for (int top = 0; top < rows; top += window_side) {
    for (int left = 0; left < columns; left += window_side) add_window(top, left);
  }
}

int PatchGrid::cell_of(int patch) const {
  return places_[patch].row / cell_side_ * (columns_ / cell_side_) + places_[patch].column / cell_side_;
}

void PatchGrid::read_pixels(int patch, std::span<const uint8_t> pixels, int patch_size, bool channels_last,
                            float* out) const {
  const size_t size = patch_size, top = places_[patch].row * size, left = places_[patch].column * size;
  for (size_t channel = 0; channel < 3; channel++) {
    for (size_t y = top; y < top + size; y++) {
      for (size_t x = left; x < left + size; x++) {
        const size_t pixel = (y - top) * size + x - left;
        out[channels_last ? 3 * pixel + channel : channel * size * size + pixel] =
            static_cast<float>(pixels[3 * (y * columns_ * size + x) + channel]) / 127.5F - 1;
      }
    }
  }
}

void PatchGrid::add_position(int patch, std::span<const float> table, int side, PositionOrder order,
                             std::span<float> out) const {
  if (order == PositionOrder::kAxes) {
    for (const int entry : {places_[patch].column, side + places_[patch].row})
      std::ranges::transform(out, table.subspan(entry * out.size()), out.begin(), std::plus());
    return;
  }
  // By columns, the table is stretched to the transposed grid, and still read in the patches' flat order.
  const bool by_columns = order == PositionOrder::kColumns;
  const int height = by_columns ? columns_ : rows_, length = by_columns ? rows_ : columns_;
  const int flat = places_[patch].row * columns_ + places_[patch].column;
  const int row = flat / length, column = flat % length;
  const auto in_table = [&](int index, int count) {
    return order == PositionOrder::kCorners ? index * (side - 1.0) / std::max(1, count - 1)
                                            : (index + 0.5) * side / count - 0.5;
  };
  const double y = in_table(row, height), x = in_table(column, length);
  const int top = static_cast<int>(std::floor(y)), left = static_cast<int>(std::floor(x));
  for (int m = std::max(0, top); m < std::min(side, top + 2); m++) {
    for (int n = std::max(0, left); n < std::min(side, left + 2); n++) {
      const auto share = static_cast<float>((1 - std::abs(y - m)) * (1 - std::abs(x - n)));
      const float* entry = &table[(m * side + n) * out.size()];
      for (size_t i = 0; i < out.size(); i++) out[i] += share * entry[i];
    }
  }
}

void PatchGrid::write_angles(int patch, double base, bool rows_first, std::span<float> out) const {
  const int pairs = static_cast<int>(out.size()) / 2, each = pairs / 2;
  for (int pair = 0; pair < pairs; pair++) {
    const int steps = 1 + ((pair < each) != rows_first ? places_[patch].column : places_[patch].row);
    const double angle = steps * std::pow(base, -static_cast<double>(pair % each) / each);
    out[pair] = static_cast<float>(std::cos(angle));
    out[pairs + pair] = static_cast<float>(std::sin(angle));
  }
}

}  // namespace rekindle
