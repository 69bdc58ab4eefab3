// Attention in 16-bit integers, of which a core multiplies twice as many as floats.
//
// Each key and each value is rounded on its own as it is read, about as finely as a half. Their sums are exact, so
// neither the number of rows nor a masked position changes a bit.
#pragma once

// A key's or a value's largest code, and what the codes of a query or of its shares add up to, short of rounding.
inline constexpr float kShortPeak = 8191, kShortBudget = (1 << 18) - kMaxHeadSize;
static_assert(double{kShortPeak} * (kShortBudget + kMaxHeadSize / 2.0) < INT32_MAX);

// Sums run over the values of a head, or over positions, in runs of 32.
inline constexpr int kRun = 32, kMostRuns = kMaxHeadSize / kRun;
static_assert(kRun == kPageTokens && kRun == 2 * kLanes);

#define EACH_ROW UNROLLED for (int r = 0; r < kRows; r++)

// The left side of a product: rows of codes, as [run][row][kRun], and what a code of each row is worth.
struct ShortRows {
  // The last block of rows may read past them.
  alignas(64) int16_t codes[std::max(kMaxQueryValues, kChunkTokens* kMaxQueryRows) + 4 * kRun];
  float units[kMaxQueryRows];
  int count;

  // Rounds kRows rows at once, so that their waits overlap. `totals` and `peaks` are of their magnitudes, by lane.
  template <int kRows>
  SIMD_INLINE void round(int row, const float* values, int stride, int runs, const Reals (&totals)[kRows],
                         const Reals (&peaks)[kRows]) {
    Reals inverses[kRows];
    EACH_ROW {
      // The sum comes first, so that its NaN reaches the result.
      const float unit =
          std::max(sum_of_lanes(totals[r]) * (1 / kShortBudget), largest_lane(peaks[r]) * (1.F / INT16_MAX));
      units[row + r] = unit, inverses[r] = splat(1 / unit);
    }
    const int run_stride = count * kRun;
    int16_t* out = codes + row * kRun;
    for (int run = 0; run < runs; run++, values += kRun, out += run_stride) {
      EACH_ROW {
        const Reals first = fma(load<Reals>(values + r * stride), inverses[r], splat(kRounder));
        const Reals second = fma(load<Reals>(values + r * stride + kLanes), inverses[r], splat(kRounder));
        store(out + r * kRun, low_shorts((Ints)first, (Ints)second));
      }
    }
  }
};

// The right side: 32 columns, in which each word holds two steps of the sum. It is rounded from the pages for the first
// few rows, and kept here for the others.
struct ShortPanel {
  Ints pairs[kMostRuns][kRun / 2][2];

  struct Run {
    const Ints (*pairs)[2];
    SIMD_INLINE void next(Ints (&right)[2]) { right[0] = (*pairs)[0], right[1] = (*pairs++)[1]; }
  };
  [[nodiscard]] SIMD_INLINE Run run(int index) const { return {pairs[index]}; }
};

// A run as a page has it. A key's factor belongs to its column, and a value's to its step.
template <bool kEightBits, bool kValues>
struct PageRun {
  static constexpr int kStepBytes = kRun * HeadPages<kEightBits>::kCodeBytes;

  const std::byte* codes;
  ptrdiff_t stride;
  const float* factors;
  const std::byte* upcoming;  // as many bytes of a later page, to prefetch
  Ints (*kept)[2];

  SIMD_INLINE void next(Ints (&right)[2]) {
    prefetch_line<Cache::kSecond>(upcoming);
    if constexpr (!kEightBits) prefetch_line<Cache::kSecond>(upcoming + kRun / 2 * 64);
    UNROLLED for (int h = 0; h < 2; h++)(*kept)[h] = right[h] = paired_shorts(rounded(0, h), rounded(1, h));
    codes += 2 * stride, upcoming += 64, factors += kValues ? 2 : 0, kept++;
  }

  [[nodiscard]] SIMD_INLINE Ints rounded(int step, int half) const {
    const std::byte* at = codes + step * stride + half * kStepBytes / 2;
    const Reals values = kEightBits ? to_reals(load_codes(reinterpret_cast<const int8_t*>(at))) : load_halves(at);
    return (Ints)fma(values, kValues ? splat(factors[step]) : load<Reals>(factors + half * kLanes), splat(kRounder));
  }
};

struct ShortProduct {
  const ShortRows& left;
  int runs;
  Reals column_units[2];
  float* out;
  int out_stride;
};

// `runs(i)` gives run i of the right side. Rows past the last are multiplied too, but not stored.
template <int kRows, class Runs>
__attribute__((noinline)) void multiply_shorts_block(const ShortProduct& p, const Runs& runs, int row) {
  Ints sums[kRows][2] = {};
  for (int index = 0; index < p.runs; index++) {
    const int16_t* left = p.left.codes + (index * p.left.count + row) * kRun;
    auto run = runs(index);
    REKINDLE_PRAGMA(GCC unroll 2) for (int i = 0; i < kRun; i += 2) {
      Ints right[2];
      run.next(right);
      EACH_ROW {
        const Ints pair = splat_word(left + r * kRun + i);
        UNROLLED for (int h = 0; h < 2; h++) sums[r][h] = add_short_dot(sums[r][h], right[h], pair);
      }
    }
  }
  const Reals column_units[2] = {p.column_units[0], p.column_units[1]};
  const float* row_units = p.left.units + row;
  const ptrdiff_t stride = p.out_stride, rows = p.left.count - row;
  float* out = p.out + row * stride;
  EACH_ROW {
    if (r >= rows) break;
    const Reals unit = splat(row_units[r]);
    UNROLLED for (int h = 0; h < 2; h++) store(out + h * kLanes, to_reals(sums[r][h]) * unit * column_units[h]);
    out += stride;
  }
}

inline void multiply_kept(const ShortProduct& p, const ShortPanel& panel, int row) {
  const auto runs = [&](int index) { return panel.run(index); };
  for (; row + 8 < p.left.count; row += 12) multiply_shorts_block<12>(p, runs, row);
  for (; row < p.left.count; row += 4) multiply_shorts_block<4>(p, runs, row);
}

template <class Runs>
SIMD_INLINE void multiply_pages(const ShortProduct& p, const Runs& runs, const ShortPanel& panel) {
  if (p.left.count == 1) return multiply_shorts_block<1>(p, runs, 0);
  if (p.left.count <= 4) return multiply_shorts_block<4>(p, runs, 0);
  multiply_shorts_block<8>(p, runs, 0);
  multiply_kept(p, panel, 8);
}

// The largest magnitudes among `lines` vectors of halves. They are compared as integers, so that a NaN is not lost.
template <int kAtOnce = 1>
SIMD_INLINE Shorts largest_halves(const std::byte* halves, int lines) {
  Shorts peaks{};
  for (int line = 0; line < lines; line += kAtOnce) {
    Shorts some = load<Shorts>(halves + 64 * line) & 0x7fff;
    UNROLLED for (int i = 1; i < kAtOnce; i++) some = larger(some, load<Shorts>(halves + 64 * (line + i)) & 0x7fff);
    peaks = larger(peaks, some);
    keep_in_register(peaks);
  }
  return peaks;
}

// Folds vectors of peaks, so that each keeps kLanes / kCount words.
template <int kCount>
SIMD_INLINE Shorts folded(const Shorts* peaks) {
  if constexpr (kCount == 1) {
    return *peaks;
  } else {
    const Ints first = (Ints)folded<kCount / 2>(peaks), second = (Ints)folded<kCount / 2>(peaks + kCount / 2);
    return larger((Shorts)every_other_word<0>(first, second), (Shorts)every_other_word<1>(first, second));
  }
}

template <bool kEightBits>
class ShortAttention {
 public:
  explicit ShortAttention(const ChunkAttention& a)
      : a_(a), span_(a), pages_(a), blocks_(a.head_size / kRun), count_(span_.end - span_.begin) {
    left_.count = a.rows;
  }

  void run() {
    const int grouped = a_.rows / kRowGroup * kRowGroup;
    for (int row = 0; row < grouped; row += kRowGroup) round_queries<kRowGroup>(row);
    for (int row = grouped; row < a_.rows; row++) round_queries<1>(row);
    for (int page = span_.begin; page < span_.end; page++) {
      score_keys(page);
      // These values were prefetched a page ago.
      if (page > span_.begin) measure_values(page - 1);
    }
    measure_values(span_.end - 1);
    // Other slots may hold anything, but no share falls to them.
    std::fill(value_units_ + span_.begin * kRun, value_units_ + span_.oldest, 0.F);
    std::fill(value_units_ + span_.newest + 1, value_units_ + span_.end * kRun, 0.F);
    for (int row = 0; row < a_.rows; row++) span_.mask(scores_[row], a_, row);
    for (int row = 0; row < grouped; row += kRowGroup) round_shares<kRowGroup>(row);
    for (int row = grouped; row < a_.rows; row++) round_shares<1>(row);
    for (int block = 0; block < blocks_; block++) add_values(block);
  }

 private:
  static constexpr int kCodeBytes = HeadPages<kEightBits>::kCodeBytes, kRunBytes = kRun * kRun * kCodeBytes;
  static constexpr int kRowGroup = 4, kChunkPages = kChunkTokens / kPageTokens;
  // With 8 bits, the largest magnitude follows from the scales.
  static constexpr float kLargestCode = kEightBits ? 127 : 1;

  [[nodiscard]] const std::byte* scales_of(const std::byte* codes) const { return codes + blocks_ * kRunBytes; }

  void prefetch_scales(const std::byte* codes, int block) const {
    if constexpr (kEightBits) prefetch_line<Cache::kSecond>(scales_of(codes) + 64 * block);
  }

  template <int kRows>
  void round_queries(int row) {
    const int size = a_.head_size;
    const float* queries = a_.queries + row * size;
    Reals totals[kRows] = {}, peaks[kRows] = {};
    for (int i = 0; i < size; i += kLanes) {
      EACH_ROW {
        const Reals magnitudes = (Reals)(load<Ints>(queries + r * size + i) & 0x7fffffff);
        totals[r] += magnitudes, peaks[r] = larger(peaks[r], magnitudes);
      }
    }
    left_.round(row, queries, size, blocks_, totals, peaks);
  }

  // The softmax. Each share takes on the unit of its value, whose codes it then multiplies.
  template <int kRows>
  __attribute__((noinline)) void round_shares(int row) {
    const int from = span_.begin * kRun, to = span_.end * kRun;
    Reals tops[kRows], weights[kRows] = {}, totals[kRows] = {}, peaks[kRows] = {};
    EACH_ROW tops[r] = splat(kMaskedScore);
    for (int i = from; i < to; i += kLanes) EACH_ROW tops[r] = larger(tops[r], load<Reals>(scores_[row + r] + i));
    EACH_ROW tops[r] = splat(largest_lane(tops[r]));
    for (int i = from; i < to; i += kLanes) {
      const Reals units = load<Reals>(value_units_ + i);
      EACH_ROW {
        const Reals shares = power_of_two(load<Reals>(scores_[row + r] + i) - tops[r]), scaled = shares * units;
        store(scores_[row + r] + i, scaled);
        weights[r] += shares, totals[r] += scaled, peaks[r] = (Reals)larger((Ints)peaks[r], (Ints)scaled);
      }
    }
    EACH_ROW a_.parts[row + r] = {tops[r][0], sum_of_lanes(weights[r])};
    left_.round(row, scores_[row] + from, kScoreStride, count_, totals, peaks);
  }

  __attribute__((noinline)) void score_keys(int page) {
    const std::byte *keys = pages_.keys(page), *later = pages_.values(page);
    alignas(64) uint16_t largest[kRun];
    store(largest, kEightBits ? largest_halves(scales_of(keys), blocks_) : largest_halves<8>(keys, a_.head_size));
    Reals units[2];
    alignas(64) float factors[kEightBits ? kMostRuns : 1][kRun];
    UNROLLED for (int h = 0; h < 2; h++) {
      units[h] = load_halves(largest + h * kLanes) * (kLargestCode / kShortPeak);
      const Reals inverses = 1 / units[h];
      if constexpr (!kEightBits) store(factors[0] + h * kLanes, inverses);
      for (int block = 0; kEightBits && block < blocks_; block++) {
        prefetch_scales(later, block);
        store(factors[block] + h * kLanes, inverses * load_halves(scales_of(keys) + 64 * block + 32 * h));
      }
    }
    const auto runs = [&](int block) {
      return PageRun<kEightBits, false>{keys + block * kRunBytes, kRun * kCodeBytes, factors[kEightBits ? block : 0],
                                        later + block * kRunBytes, panel_.pairs[block]};
    };
    multiply_pages({left_, blocks_, {units[0], units[1]}, &scores_[0][page * kRun], kScoreStride}, runs, panel_);
  }

  void measure_values(int page) {
    for (int slot = 0; slot < kRun; slot += kLanes) {
      Ints largest{};
      if constexpr (kEightBits) {
        const auto* scales = reinterpret_cast<const uint16_t*>(scales_of(pages_.values(page))) + slot * blocks_;
        for (int block = 0; block < blocks_; block++)
          largest = larger(largest, strided_shorts(scales + block, blocks_) & 0x7fff);
      } else {
        Shorts peaks[kLanes] = {};
        for (int block = 0; block < blocks_; block++) {
          const std::byte* line = pages_.values(page) + 64 * (slot * blocks_ + block);
          UNROLLED for (int i = 0; i < kLanes; i++, line += 64 * blocks_) peaks[i] =
              larger(peaks[i], load<Shorts>(line) & 0x7fff);
        }
        const Ints two = (Ints)folded<kLanes>(peaks);
        largest = larger(two & 0xffff, shift_right(two, 16));
      }
      const Reals units = halves_in_words(largest) * (kLargestCode / kShortPeak);
      store(value_units_ + page * kRun + slot, units);
      store(value_inverses_ + page * kRun + slot, 1 / units);
    }
  }

  void add_values(int block) {
    PageRun<kEightBits, true> runs[kChunkPages];
    alignas(64) float scaled[kChunkTokens];
    for (int page = span_.begin; page < span_.end; page++) {
      const std::byte* values = pages_.values(page);
      const std::byte* later = span_.reaches(page + kChunkPages) ? pages_.keys(page + kChunkPages) : values;
      prefetch_scales(later, block);
      for (int slot = 0; kEightBits && slot < kRun; slot += kLanes) {
        const auto* scales = reinterpret_cast<const uint16_t*>(scales_of(values)) + slot * blocks_ + block;
        const int at = page * kRun + slot;
        store(scaled + at, load<Reals>(value_inverses_ + at) * halves_in_words(strided_shorts(scales, blocks_)));
      }
      runs[page - span_.begin] = {values + block * kRun * kCodeBytes, a_.head_size * kCodeBytes,
                                  (kEightBits ? scaled : value_inverses_) + page * kRun, later + block * kRunBytes,
                                  panel_.pairs[page - span_.begin]};
    }
    multiply_pages(
        {left_, count_, {splat(1), splat(1)}, a_.sums + block * kRun, a_.head_size},
        [&](int index) { return runs[index]; }, panel_);
  }

  // Rows a power of two apart would share a few sets of the cache.
  static constexpr int kScoreStride = kChunkTokens + kLanes;

  const ChunkAttention& a_;
  const ChunkSpan span_;
  const HeadPages<kEightBits> pages_;
  const int blocks_;  // of kRun values in a head
  const int count_;   // of pages
  ShortRows left_;
  ShortPanel panel_;
  alignas(64) float scores_[kMaxQueryRows][kScoreStride];
  alignas(64) float value_units_[kChunkTokens];
  alignas(64) float value_inverses_[kChunkTokens];
};

#undef EACH_ROW

inline void attend_in_shorts(const ChunkAttention& a) {
  if (a.head_size % kRun != 0) return attend(a);
  a.eight_bits ? ShortAttention<true>(a).run() : ShortAttention<false>(a).run();
}
