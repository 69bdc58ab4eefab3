// Attention over one chunk of pages. Every sum runs along its own lane in one order, whatever the number of rows.
#pragma once

// out[row][column] += the sum over i of left[row][i] * right[i][column]. It gives both scores and weighted values.
struct HalfProduct {
  const float* left;
  int left_stride;
  const uint16_t* right;
  int columns;
  int depth;
  float* out;
  int out_stride;
  bool starts_at_zero;
  const uint16_t* upcoming;  // as large as `right`, and prefetched meanwhile
};

template <int kRows, int kVectors>
SIMD_INLINE void multiply_block(const HalfProduct& p, int row, int column) {
  float* out = p.out + row * p.out_stride + column;
  const float* left = p.left + row * p.left_stride;
  const uint16_t *right = p.right + column, *upcoming = p.upcoming + column;
  Reals sums[kRows][kVectors];
  UNROLLED for (int r = 0; r < kRows; r++) {
    UNROLLED for (int v = 0; v < kVectors; v++) {
      sums[r][v] = p.starts_at_zero ? Reals{} : load<Reals>(out + r * p.out_stride + v * kLanes);
    }
  }
  for (int i = 0; i < p.depth; i++, right += p.columns, upcoming += p.columns) {
    UNROLLED for (int line = 0; line < kVectors * kLanes; line += 32) __builtin_prefetch(upcoming + line, 0, 2);
    UNROLLED for (int v = 0; v < kVectors; v++) {
      const Reals halves = load_halves(right + v * kLanes);
      UNROLLED for (int r = 0; r < kRows; r++) sums[r][v] = fma(splat(left[r * p.left_stride + i]), halves, sums[r][v]);
    }
  }
  UNROLLED for (int r = 0; r < kRows; r++) {
    UNROLLED for (int v = 0; v < kVectors; v++) store(out + r * p.out_stride + v * kLanes, sums[r][v]);
  }
}

template <int kRows>
void multiply_rows(const HalfProduct& p, int row) {
  int column = 0;
  for (; column + 4 * kLanes <= p.columns; column += 4 * kLanes) multiply_block<kRows, 4>(p, row, column);
  for (; column + 2 * kLanes <= p.columns; column += 2 * kLanes) multiply_block<kRows, 2>(p, row, column);
  if (column < p.columns) multiply_block<kRows, 1>(p, row, column);
}

inline void multiply_halves(const HalfProduct& p, int rows) {
  int row = 0;
  if constexpr (kRegisters == 32) {
    for (; row + 6 <= rows; row += 6) multiply_rows<6>(p, row);
  }
  for (; row + 3 <= rows && row + 4 != rows; row += 3) multiply_rows<3>(p, row);
  for (; row + 2 <= rows; row += 2) multiply_rows<2>(p, row);
  if (row < rows) multiply_rows<1>(p, row);
}

// Turns the scores from `begin` to `end` into shares, of which only those from `first` to `last` are not zero.
inline SoftmaxPart softmax(float* scores, int begin, int end, int first, int last) {
  std::fill(scores + begin, scores + std::clamp(first, begin, end), -INFINITY);
  std::fill(scores + std::clamp(last + 1, begin, end), scores + end, -INFINITY);
  Reals peaks = splat(kMaskedScore), weights{};
  for (int i = begin; i < end; i += kLanes) peaks = larger(peaks, load<Reals>(scores + i));
  const float peak = largest_lane(peaks);
  for (int i = begin; i < end; i += kLanes) {
    const Reals shares = power_of_two(load<Reals>(scores + i) - peak);
    store(scores + i, shares);
    weights += shares;
  }
  return {peak, sum_of_lanes(weights)};
}

inline void attend(const ChunkAttention& a) {
  alignas(64) float scores[kMaxQueryRows][kChunkTokens];
  const int start = a.chunk * kChunkTokens, size = a.head_size;
  // Only slots from `oldest` to `newest` are sure to hold numbers.
  const int oldest = std::max(0, first_visible(a.positions[0], a.window) - start);
  const int farthest = std::max(a.positions[a.rows - 1], a.horizon),
            newest = std::min(kChunkTokens - 1, farthest - start);
  const int begin = oldest / kPageTokens, end = newest / kPageTokens + 1;
  const PageId* pages = a.page_table + start / kPageTokens;
  const size_t values_offset = static_cast<size_t>(kPageTokens) * size;

  for (int page = begin; page < end; page++) {
    const uint16_t* upcoming = page + 1 < end ? a.keys + pages[page + 1] * a.page_stride
                                              : a.keys + pages[begin] * a.page_stride + values_offset;
    multiply_halves({a.queries, size, a.keys + pages[page] * a.page_stride, kPageTokens, size,
                     &scores[0][page * kPageTokens], kChunkTokens, true, upcoming},
                    a.rows);
  }
  for (int row = 0; row < a.rows; row++) {
    const int position = a.positions[row];
    a.parts[row] = softmax(scores[row], begin * kPageTokens, end * kPageTokens,
                           first_visible(position, a.window) - start, std::max(position, a.horizon) - start);
  }
  for (int page = begin; page < end; page++) {
    const int first = std::max(oldest, page * kPageTokens), last = std::min(newest, (page + 1) * kPageTokens - 1);
    const uint16_t* values = a.keys + pages[page] * a.page_stride + values_offset + first % kPageTokens * size;
    const bool more_pages = start + (page + 1) * kPageTokens <= farthest;
    const uint16_t* upcoming =
        more_pages ? a.keys + pages[page + 1] * a.page_stride + (page + 1 < end ? values_offset : 0) : values;
    multiply_halves(
        {&scores[0][first], kChunkTokens, values, size, last + 1 - first, a.sums, size, page == begin, upcoming},
        a.rows);
  }
}
