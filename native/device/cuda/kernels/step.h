// A batch as the kernels read it. It lies in device memory, so that one graph serves many steps.
#pragma once
#include "device/batch.h"

namespace rekindle::cuda {

// Attention takes keys in fixed chunks of positions.
inline constexpr int kChunkPages = 8;
inline constexpr int kChunk = kChunkPages * kPageTokens;

// A page table holds a page's id plus one. That turns kNoPage into 0, which in every store is a page of zeros.
inline constexpr int kZeroPage = 0;
static_assert(kNoPage + 1 == kZeroPage);

// Attention leaves `parts` partial results for each row and head. With one, a block walks all chunks. With more, the
// segment is split: each part is for one chunk, and comes from a block of its own. Chunks that do not fit in the parts
// are taken in rounds, and then the last part carries the running softmax of the earlier rounds.
struct alignas(16) StepSegment {
  int first_row;
  int rows;  // 0 in a segment that only pads the step
  int position;
  int table;  // its pages are tables[table + page_groups * index + group]
  int first_part;
  int parts;
  int is_image;
};

struct alignas(16) StepRow {
  Token token;
  int position;  // negative in a row that only pads the step
  int table;
  int segment_position;
  int segment_end;
  int first_part;
  int parts;
  int rope_position[3];
  StateId state;
  StateId snapshot;  // takes the state after this row
  int journal_row;   // negative in a certain row
  bool is_last_certain;
  bool is_image;
};

// Segments that one launch of attention takes, and bounds on their sizes.
struct SegmentList {
  const StepSegment* segments;
  int count;
  int most_rows;
  int most_chunks;
  bool walks;  // whether one part may span several chunks
};

// Segments of unlike sizes get launches of their own, or most blocks of a grid would be empty.
enum SegmentKind : uint8_t { kShortSplit, kLongSplit, kWalking, kSegmentKinds };

struct StepView {
  const StepRow* rows;
  const int* scored_rows;
  const int* tables;
  int row_count;
  int scored_count;
  int page_groups;
  int round_chunks;  // of a split segment, in one round
  SegmentList lists[kSegmentKinds];
};

}  // namespace rekindle::cuda
