#include "device/cuda/step_table.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {
namespace {

int chunks_of(const StepSegment& segment) { return ceil_div(segment.position + segment.rows, kChunk); }

// Equal rounds, so that the last one is not left with too few blocks.
int even_rounds(int chunks, int most_in_a_round) { return ceil_div(chunks, ceil_div(chunks, most_in_a_round)); }

// Powers of two, then the multiples of 16 that products come in.
int round_rows(int rows) {
  return rows <= 16 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows))) : ceil_div(rows, 16) * 16;
}

// Four sizes to each doubling, since every spare chunk is a block that starts only to leave.
int round_depth(int chunks) {
  const int step = std::max(static_cast<int>(std::bit_floor(static_cast<unsigned>(chunks))) / 4, 4);
  return ceil_div(chunks, step) * step;
}

StepShape::Segments bounds_of(const std::vector<StepSegment>& segments) {
  StepShape::Segments bounds{static_cast<int>(segments.size())};
  for (const StepSegment& segment : segments) {
    bounds.most_rows = std::max(bounds.most_rows, segment.rows);
    bounds.most_chunks = std::max(bounds.most_chunks, chunks_of(segment));
  }
  return bounds;
}

StepRow row_of(const Batch& batch, const Segment& segment, const StepSegment& placed, int i) {
  const RopePosition rope = segment.rope_position(i);
  const SegmentState& state = segment.state;
  return {.token = batch.tokens[segment.first_row + i],
          .position = segment.position + i,
          .table = placed.table,
          .segment_position = segment.position,
          .segment_end = segment.position + segment.rows,
          .first_part = placed.first_part + i * placed.parts,
          .parts = placed.parts,
          .rope_position = {rope[0], rope[1], rope[2]},
          .state = state.id,
          .snapshot = state.snapshot_after(i),
          .journal_row = i < state.certain_rows ? -1 : state.first_journal_row + i - state.certain_rows,
          .is_last_certain = i + 1 == state.certain_rows,
          .is_image = segment.is_image};
}

// Returns the number of bytes.
template <class T>
size_t write_padded(std::byte* to, const std::vector<T>& items, int count) {
  T* end = std::copy(items.begin(), items.end(), reinterpret_cast<T*>(to));
  std::fill(end, reinterpret_cast<T*>(to) + count, T{});
  return sizeof(T) * count;
}

}  // namespace

StepTable::StepTable(const BatchLimits& limits, const Card& card)
    : limits_(limits),
      multiprocessors_(card.multiprocessors),
      splits_prompts_(card.switches.split_prompts),
      memory_(step_table_bytes(limits)) {
  staging_.acquire(memory_.size());
}

void StepTable::check(const Batch& batch) const {
  const int rows = static_cast<int>(batch.tokens.size());
  require(rows <= limits_.rows && std::ssize(batch.segments) <= limits_.segments &&
              std::ssize(batch.scored_rows) <= limits_.scored_rows,
          "the batch is larger than the program's limits");
  for (const int row : batch.scored_rows) require(row >= 0 && row < rows, "a scored row is outside the batch");
  int next_row = 0;
  for (const Segment& segment : batch.segments) {
    const int end = segment.position + segment.rows;
    require(segment.first_row == next_row && segment.rows > 0, "the segments do not cover the rows in order");
    require(segment.position >= 0 && end <= limits_.context, "a position is outside the context");
    require(std::ssize(segment.page_tables) == limits_.page_groups, "a segment lacks a page table");
    for (const std::span<const PageId> table : segment.page_tables) {
      require(std::ssize(table) >= pages_for(end), "a page table is too short");
      for (int index = segment.position / kPageTokens; index < pages_for(end); index++) {
        require(table[index] != kNoPage, "a row has no page to be stored in");
      }
    }
    require(segment.rope_positions.empty() || std::ssize(segment.rope_positions) == segment.rows,
            "a row has no position for its rope");
    for (const RopePosition& parts : segment.rope_positions)
      require(std::ranges::min(parts) >= 0 && std::ranges::max(parts) < limits_.context,
              "a rope's position is outside the context");
    next_row += segment.rows;
  }
  require(next_row == rows, "the segments do not cover the rows in order");
}

// Whether the blocks of its queries alone keep three quarters of the multiprocessors busy, over all their waves.
bool StepTable::fills_the_chip(const StepSegment& segment) const {
  const int blocks = ceil_div(segment.rows * limits_.heads, kBlockQueries);
  return 4 * blocks >= 3 * ceil_div(blocks, multiprocessors_) * multiprocessors_;
}

// Splitting and walking give the same bits. The deepest segments come first, since a walk costs them most.
void StepTable::sort_segments(std::vector<StepSegment> segments) {
  for (std::vector<StepSegment>& list : segments_) list.clear();
  std::ranges::sort(segments, std::greater(), chunks_of);
  int spare_rows = split_budget(multiprocessors_) / 2;
  for (const StepSegment& segment : segments) {
    const bool is_short = segment.rows <= kMaxGraphRows;
    const bool splits = segment.rows <= spare_rows &&
                        (is_short || (splits_prompts_ && chunks_of(segment) > 1 && !fills_the_chip(segment)));
    segments_[!splits ? kWalking : is_short ? kShortSplit : kLongSplit].push_back(segment);
    if (splits) spare_rows -= segment.rows;
  }
}

// The most chunks of each split segment that one round has room for. Two always fit.
int StepTable::chunks_that_fit(int most_chunks) const {
  const auto parts_for = [&](int chunks) {
    int64_t parts = 0;
    for (const SegmentKind kind : {kShortSplit, kLongSplit}) {
      for (const StepSegment& segment : segments_[kind])
        parts += int64_t{segment.rows} * std::min(chunks, chunks_of(segment));
    }
    return parts;
  };
  int chunks = std::min(most_chunks, split_budget(multiprocessors_));
  while (parts_for(chunks) > split_budget(multiprocessors_)) chunks -= ceil_div(chunks, 16);
  return chunks;
}

StepShape StepTable::plan(const Batch& batch) {
  check(batch);
  tables_.clear();
  std::vector<StepSegment> segments;
  for (const Segment& segment : batch.segments) {
    segments.push_back({segment.first_row, segment.rows, segment.position, static_cast<int>(tables_.size())});
    segments.back().is_image = static_cast<int>(segment.is_image);
    for (int index = 0; index < pages_for(segment.position + segment.rows); index++) {
      for (const std::span<const PageId> table : segment.page_tables) tables_.push_back(table[index] + 1);
    }
  }
  sort_segments(std::move(segments));
  StepShape shape{static_cast<int>(batch.tokens.size()), static_cast<int>(batch.scored_rows.size())};
  std::ranges::transform(segments_, shape.segments.begin(), bounds_of);
  const int most = std::max({shape.segments[kShortSplit].most_chunks, shape.segments[kLongSplit].most_chunks, 1});
  shape.round_chunks = even_rounds(most, chunks_that_fit(most));
  return shape;
}

// Decoding, with or without drafts, scores every row.
std::optional<StepShape> StepTable::graph_shape(const StepShape& exact) const {
  if (exact.rows > kMaxGraphRows || exact.scored_rows != exact.rows) return std::nullopt;
  const StepShape::Segments& segments = exact.segments[kShortSplit];
  const int rows = std::min(round_rows(exact.rows), limits_.rows);
  const int chunks = std::min(round_depth(segments.most_chunks), ceil_div(limits_.context, kChunk));
  StepShape shape{rows, std::min(rows, limits_.scored_rows),
                  even_rounds(chunks, split_budget(multiprocessors_) / rows)};
  shape.segments[kShortSplit] = {std::min(round_rows(segments.count), limits_.segments), round_rows(segments.most_rows),
                                 chunks};
  return shape;
}

void StepTable::assign_parts(int round_chunks) {
  int next_part = 0;
  for (int kind = 0; kind < kSegmentKinds; kind++) {
    for (StepSegment& segment : segments_[kind]) {
      segment.first_part = next_part;
      segment.parts = kind == kWalking ? 1 : std::min(chunks_of(segment), round_chunks + 1);
      next_part += segment.rows * segment.parts;
    }
  }
}

StepView StepTable::send(const Stream& stream, const Batch& batch, const StepShape& shape) {
  assign_parts(shape.round_chunks);
  std::byte* staged = staging_.acquire(memory_.size());
  auto* rows = reinterpret_cast<StepRow*>(staged);
  std::fill(rows + batch.tokens.size(), rows + shape.rows, StepRow{.token = 0, .position = -1});
  for (const std::vector<StepSegment>& list : segments_) {
    for (const StepSegment& s : list) {
      const Segment& segment = *std::ranges::lower_bound(batch.segments, s.first_row, {}, &Segment::first_row);
      for (int i = 0; i < s.rows; i++) rows[s.first_row + i] = row_of(batch, segment, s, i);
    }
  }

  size_t end = shape.rows * sizeof(StepRow);
  // Returns where the items will lie on the device.
  const auto append = [&]<class T>(const std::vector<T>& items, int count) {
    return reinterpret_cast<const T*>(memory_.as() +
                                      std::exchange(end, end + write_padded(staged + end, items, count)));
  };
  StepView view{.rows = memory_.as<StepRow>(),
                .row_count = shape.rows,
                .scored_count = shape.scored_rows,
                .page_groups = limits_.page_groups,
                .round_chunks = shape.round_chunks};
  for (int kind = 0; kind < kSegmentKinds; kind++) {
    const auto [count, most_rows, most_chunks] = shape.segments[kind];
    view.lists[kind] = {append(segments_[kind], count), count, most_rows, most_chunks, kind == kWalking};
  }
  view.scored_rows = append(batch.scored_rows, shape.scored_rows);
  view.tables = append(tables_, static_cast<int>(tables_.size()));
  staging_.upload(stream, memory_.as(), end);
  return view;
}

}  // namespace rekindle::cuda
