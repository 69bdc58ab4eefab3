// Rows of floats times one head's keys or values in a page. Every sum runs along its own lane in one order.
#pragma once

// Three ways to read a page, as a matrix of `columns` columns.
struct Halves {
  using Code = uint16_t;
  [[nodiscard]] static SIMD_INLINE Reals read(const Code* at, int /*row*/, int /*column*/) { return load_halves(at); }
};

struct KeyBytes {
  using Code = int8_t;
  const float* scales;
  [[nodiscard]] SIMD_INLINE Reals read(const Code* at, int row, int column) const {
    return to_reals(load_codes(at)) * load<Reals>(scales + (row & -32) + column);
  }
};

struct ValueBytes {
  using Code = int8_t;
  const float* scales;
  int blocks;  // in a row
  [[nodiscard]] SIMD_INLINE Reals read(const Code* at, int row, int column) const {
    return to_reals(load_codes(at)) * splat(scales[row * blocks + (column >> 5)]);
  }
};

// out[row][column] += the sum over i of left[row][i] * right[i][column].
template <class Reader>
struct PageProduct {
  const float* left;
  int left_stride;
  Reader reader;
  const std::byte* right;
  int columns;
  int depth;
  float* out;
  int out_stride;
  bool starts_at_zero;
  const std::byte* upcoming;  // as large as `right`, and prefetched meanwhile
};

template <int kRows, int kVectors, class Reader>
SIMD_INLINE void multiply_block(const PageProduct<Reader>& p, int row, int column) {
  using Code = Reader::Code;
  float* out = p.out + row * p.out_stride + column;
  const float* left = p.left + row * p.left_stride;
  const Code* right = reinterpret_cast<const Code*>(p.right) + column;
  const Code* upcoming = reinterpret_cast<const Code*>(p.upcoming) + column;
  Reals sums[kRows][kVectors];
  UNROLLED for (int r = 0; r < kRows; r++) {
    UNROLLED for (int v = 0; v < kVectors; v++) {
      sums[r][v] = p.starts_at_zero ? Reals{} : load<Reals>(out + r * p.out_stride + v * kLanes);
    }
  }
  for (int i = 0; i < p.depth; i++, right += p.columns, upcoming += p.columns) {
    UNROLLED for (int line = 0; line < kVectors * kLanes; line += 64 / sizeof(Code)) {
      __builtin_prefetch(upcoming + line, 0, 2);
    }
    UNROLLED for (int v = 0; v < kVectors; v++) {
      const Reals values = p.reader.read(right + v * kLanes, i, column + v * kLanes);
      UNROLLED for (int r = 0; r < kRows; r++) sums[r][v] = fma(splat(left[r * p.left_stride + i]), values, sums[r][v]);
    }
  }
  UNROLLED for (int r = 0; r < kRows; r++) {
    UNROLLED for (int v = 0; v < kVectors; v++) store(out + r * p.out_stride + v * kLanes, sums[r][v]);
  }
}

template <int kRows, class Reader>
void multiply_rows(const PageProduct<Reader>& p, int row) {
  int column = 0;
  for (; column + 4 * kLanes <= p.columns; column += 4 * kLanes) multiply_block<kRows, 4>(p, row, column);
  for (; column + 2 * kLanes <= p.columns; column += 2 * kLanes) multiply_block<kRows, 2>(p, row, column);
  if constexpr (std::is_same_v<Reader, Halves>) {
    if (column < p.columns) multiply_block<kRows, 1>(p, row, column);
  }
}

template <class Reader>
void multiply_page(const PageProduct<Reader>& p, int rows) {
  int row = 0;
  if constexpr (kRegisters == 32) {
    for (; row + 6 <= rows; row += 6) multiply_rows<6>(p, row);
  }
  for (; row + 3 <= rows && row + 4 != rows; row += 3) multiply_rows<3>(p, row);
  for (; row + 2 <= rows; row += 2) multiply_rows<2>(p, row);
  if (row < rows) multiply_rows<1>(p, row);
}
