// The tokens of one step, from any number of sequences, packed into rows.
#pragma once
#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace rekindle {

using Token = int32_t;
using PageId = int32_t;

inline constexpr int kPageTokens = 32;
inline constexpr PageId kNoPage = -1;

constexpr int pages_for(int tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

// The oldest position that `position` attends to. A window of 0 has no limit.
constexpr int first_visible(int position, int window) {
  return window > 0 && position >= window ? position - window + 1 : 0;
}

// Names one state of all recurrent layers: a running sequence's, or a snapshot.
using StateId = int32_t;
inline constexpr StateId kNoState = -1;

struct StateCounts {
  int running = 0;    // their ids come first
  int snapshots = 0;  // they lie in main memory

  [[nodiscard]] int total() const { return running + snapshots; }
};

// What a segment does to its sequence's recurrent state.
struct SegmentState {
  struct Snapshot {
    int row;  // a certain one, within the segment; the state after it is kept
    StateId id;
  };

  StateId id = kNoState;
  // The state is left as it is after these first rows. The later ones go to the journal, from which they can be
  // replayed once it is known that they stay.
  int certain_rows = 0;
  int first_journal_row = 0;
  std::vector<Snapshot> snapshots{};  // in order

  [[nodiscard]] StateId snapshot_after(int row) const {
    for (const Snapshot& snapshot : snapshots) {
      if (snapshot.row == row) return snapshot.id;
    }
    return kNoState;
  }
};

// Where a row lies for a rope: in time, and for an image's row also in height and width. Each part lies within the
// context, and may lie past the segment.
using RopePosition = std::array<int, 3>;

// Consecutive positions of one sequence.
struct Segment {
  int first_row;
  int rows;
  int position;  // of the first row
  // For each page group, the page of each kPageTokens positions, up to the last row's at least.
  // Pages that lie wholly behind the first row's window may be kNoPage.
  std::vector<std::span<const PageId>> page_tables;
  SegmentState state{};
  std::vector<RopePosition> rope_positions{};  // of each row; empty if all three parts are its position
  bool is_image = false;                       // its rows are all those of one image, and may see each other

  [[nodiscard]] RopePosition rope_position(int row) const {
    return rope_positions.empty() ? RopePosition{position + row, position + row, position + row} : rope_positions[row];
  }
};

struct Batch {
  std::vector<Token> tokens;      // one for each row
  std::vector<Segment> segments;  // in the order of their rows, which they cover
  std::vector<int> scored_rows;   // those that need logits, ascending; there may be none
};

struct BatchLimits {
  int rows;
  int scored_rows;
  int segments;
  int context;
  int page_groups;
  int heads = 0;  // of the largest attention
  int head_size = 0;
};

}  // namespace rekindle
