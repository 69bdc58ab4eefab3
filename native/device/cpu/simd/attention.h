// Attention over one chunk of pages, with the same bits whatever the number of rows.
#pragma once
#include "device/cpu/simd/page_product.h"

// A head's keys, or its values, in each page: their codes, then with 8 bits a scale for each 32.
template <bool kEightBits>
class HeadPages {
 public:
  static constexpr int kCodeBytes = kEightBits ? 1 : 2;

  explicit HeadPages(const ChunkAttention& a)
      : a_(a),
        table_(a.page_table + a.chunk * kChunkTokens / kPageTokens),
        code_bytes_(kCodeBytes * kPageTokens * a.head_size) {}

  [[nodiscard]] const std::byte* keys(int page) const { return a_.keys + table_[page] * a_.page_stride; }
  [[nodiscard]] const std::byte* values(int page) const { return keys(page) + code_bytes_ + scale_bytes(); }

  // A reader lasts until the next is made.
  auto key_reader(int page, const std::byte* upcoming) {
    if constexpr (kEightBits) {
      return KeyBytes{widen_scales(keys(page), upcoming)};
    } else {
      return Halves{};
    }
  }
  auto value_reader(int page, int first_slot, const std::byte* upcoming) {
    if constexpr (kEightBits) {
      const int blocks = a_.head_size / 32;
      return ValueBytes{widen_scales(values(page), upcoming) + first_slot * blocks, blocks};
    } else {
      return Halves{};
    }
  }

 private:
  [[nodiscard]] int scale_bytes() const { return kEightBits ? 2 * a_.head_size : 0; }

  const float* widen_scales(const std::byte* codes, const std::byte* upcoming) {
    for (int at = 0; at < scale_bytes(); at += 2 * kLanes) {
      __builtin_prefetch(upcoming + code_bytes_ + at, 0, 2);
      store(scales_ + at / 2, load_halves(codes + code_bytes_ + at));
    }
    return scales_;
  }

  const ChunkAttention& a_;
  const PageId* table_;
  int code_bytes_;
  alignas(64) float scales_[kMaxHeadSize];
};
static_assert(kPageTokens == 32, "a page has as many scales as a head has values");

// The part of a chunk that some row sees.
struct ChunkSpan {
  explicit ChunkSpan(const ChunkAttention& a)
      : start(a.chunk * kChunkTokens),
        oldest(std::max(0, first_visible(a.positions[0], a.window) - start)),
        farthest(std::max(a.positions[a.rows - 1], a.horizon)),
        newest(std::min(kChunkTokens - 1, farthest - start)),
        begin(oldest / kPageTokens),
        end(newest / kPageTokens + 1) {}

  // Whether some row sees this page, which may lie in a later chunk.
  [[nodiscard]] bool reaches(int page) const { return start + page * kPageTokens <= farthest; }

  // Takes the scores that a row does not see out of its softmax.
  void mask(float* scores, const ChunkAttention& a, int row) const {
    const int from = begin * kPageTokens, to = end * kPageTokens;
    const int first = first_visible(a.positions[row], a.window) - start;
    const int last = std::max(a.positions[row], a.horizon) - start;
    std::fill(scores + from, scores + std::clamp(first, from, to), -INFINITY);
    std::fill(scores + std::clamp(last + 1, from, to), scores + to, -INFINITY);
  }

  int start;     // the chunk's first position
  int oldest;    // only slots from `oldest` to `newest` are sure to hold numbers
  int farthest;  // a position
  int newest;
  int begin, end;  // pages
};

// Turns the scores from `begin` to `end` into shares.
inline SoftmaxPart softmax(float* scores, int begin, int end) {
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

template <bool kEightBits>
void attend_pages(const ChunkAttention& a) {
  alignas(64) float scores[kMaxQueryRows][kChunkTokens];
  const ChunkSpan span(a);
  const int size = a.head_size, begin = span.begin, end = span.end;
  HeadPages<kEightBits> pages(a);

  for (int page = begin; page < end; page++) {
    const std::byte* upcoming = page + 1 < end ? pages.keys(page + 1) : pages.values(begin);
    auto reader = pages.key_reader(page, upcoming);
    multiply_page<decltype(reader)>({a.queries, size, reader, pages.keys(page), kPageTokens, size,
                                     &scores[0][page * kPageTokens], kChunkTokens, true, upcoming},
                                    a.rows);
  }
  for (int row = 0; row < a.rows; row++) {
    span.mask(scores[row], a, row);
    a.parts[row] = softmax(scores[row], begin * kPageTokens, end * kPageTokens);
  }
  for (int page = begin; page < end; page++) {
    const int first = std::max(span.oldest, page * kPageTokens);
    const int last = std::min(span.newest, (page + 1) * kPageTokens - 1);
    const std::byte* values = pages.values(page) + first % kPageTokens * size * pages.kCodeBytes;
    const bool more_pages = span.reaches(page + 1);
    const std::byte* upcoming = !more_pages ? values : page + 1 < end ? pages.values(page + 1) : pages.keys(page + 1);
    auto reader = pages.value_reader(page, first % kPageTokens, upcoming);
    multiply_page<decltype(reader)>({&scores[0][first], kChunkTokens, reader, values, size, last + 1 - first, a.sums,
                                     size, page == begin, upcoming},
                                    a.rows);
  }
}

inline void attend(const ChunkAttention& a) { a.eight_bits ? attend_pages<true>(a) : attend_pages<false>(a); }
