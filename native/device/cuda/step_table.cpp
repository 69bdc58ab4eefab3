#include "device/cuda/step_table.h"

#include <algorithm>

#include "device/cuda/resources.h"

namespace rekindle::cuda {
namespace {

// A longer segment fills the chip with its queries alone.
constexpr int kMaxShortRows = 64;
// Room for 16 rows at a context of 128K. Segments that find none walk, which gives the same bits.
constexpr int kMaxSplitParts = 8192;

StepShape::Segments bounds_of(const std::vector<StepSegment>& segments) {
  StepShape::Segments bounds{static_cast<int>(segments.size())};
  for (const StepSegment& segment : segments) {
    bounds.most_rows = std::max(bounds.most_rows, segment.rows);
    bounds.most_parts = std::max(bounds.most_parts, segment.parts);
  }
  return bounds;
}

template <class T>
void write_padded(std::byte* to, const std::vector<T>& items, int count) {
  T* end = std::copy(items.begin(), items.end(), reinterpret_cast<T*>(to));
  std::fill(end, reinterpret_cast<T*>(to) + count, T{});
}

}  // namespace

StepTable::Layout StepTable::layout_of(const StepShape& shape) {
  Layout layout{};
  layout.short_segments = shape.rows * sizeof(StepRow);
  layout.long_segments = layout.short_segments + shape.short_segments.count * sizeof(StepSegment);
  layout.scored_rows = layout.long_segments + shape.long_segments.count * sizeof(StepSegment);
  layout.tables = layout.scored_rows + shape.scored_rows * sizeof(int);
  return layout;
}

StepTable::StepTable(const BatchLimits& limits)
    : limits_(limits),
      split_parts_(std::min(std::min(limits.rows, kMaxShortRows) * ceil_div(limits.context, kChunk), kMaxSplitParts)),
      memory_(layout_of({limits.rows, limits.scored_rows, {limits.segments}, {limits.segments}}).tables +
              sizeof(int) * limits.segments * limits.page_groups * pages_for(limits.context)) {}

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
    next_row += segment.rows;
  }
  require(next_row == rows, "the segments do not cover the rows in order");
}

StepShape StepTable::plan(const Batch& batch) {
  check(batch);
  short_segments_.clear(), long_segments_.clear(), tables_.clear();
  int next_part = 0, spare_parts = split_parts_;
  for (const Segment& segment : batch.segments) {
    const int end = segment.position + segment.rows, chunks = ceil_div(end, kChunk);
    const bool splits = segment.rows <= kMaxShortRows && segment.rows * (chunks - 1) <= spare_parts;
    const int parts = splits ? chunks : 1;
    (splits ? short_segments_ : long_segments_)
        .push_back(
            {segment.first_row, segment.rows, segment.position, static_cast<int>(tables_.size()), next_part, parts});
    next_part += segment.rows * parts;
    spare_parts -= segment.rows * (parts - 1);
    for (int index = 0; index < pages_for(end); index++) {
      for (const std::span<const PageId> table : segment.page_tables) tables_.push_back(table[index] + 1);
    }
  }
  return {static_cast<int>(batch.tokens.size()), static_cast<int>(batch.scored_rows.size()), bounds_of(short_segments_),
          bounds_of(long_segments_)};
}

StepView StepTable::send(const Stream& stream, const Batch& batch, const StepShape& shape) {
  const Layout layout = layout_of(shape);
  std::byte* staged = staging_.acquire(memory_.size());
  auto* rows = reinterpret_cast<StepRow*>(staged);
  std::fill(rows + batch.tokens.size(), rows + shape.rows, StepRow{.token = 0, .position = -1});
  for (const auto* segments : {&short_segments_, &long_segments_}) {
    for (const StepSegment& s : *segments) {
      for (int i = 0; i < s.rows; i++) {
        const Token token = batch.tokens[s.first_row + i];
        rows[s.first_row + i] = {token, s.position + i, s.table, s.position, s.first_part + i * s.parts, s.parts};
      }
    }
  }
  write_padded(staged + layout.short_segments, short_segments_, shape.short_segments.count);
  write_padded(staged + layout.long_segments, long_segments_, shape.long_segments.count);
  write_padded(staged + layout.scored_rows, batch.scored_rows, shape.scored_rows);
  write_padded(staged + layout.tables, tables_, static_cast<int>(tables_.size()));
  staging_.upload(stream, memory_.as(), layout.tables + tables_.size() * sizeof(int));

  const auto list = [&](size_t at, const StepShape::Segments& bounds, bool walks) {
    const auto* segments = reinterpret_cast<const StepSegment*>(memory_.as() + at);
    return SegmentList{segments, bounds.count, bounds.most_rows, bounds.most_parts, walks};
  };
  return {.rows = memory_.as<StepRow>(),
          .scored_rows = reinterpret_cast<const int*>(memory_.as() + layout.scored_rows),
          .tables = reinterpret_cast<const int*>(memory_.as() + layout.tables),
          .row_count = shape.rows,
          .scored_count = shape.scored_rows,
          .page_groups = limits_.page_groups,
          .short_segments = list(layout.short_segments, shape.short_segments, false),
          .long_segments = list(layout.long_segments, shape.long_segments, true)};
}

}  // namespace rekindle::cuda
