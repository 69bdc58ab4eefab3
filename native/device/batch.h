// The tokens of one step, from any number of sequences, packed into rows.
#pragma once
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

// Consecutive positions of one sequence.
struct Segment {
  int first_row;
  int rows;
  int position;  // of the first row
  // For each page group, the page of each kPageTokens positions, up to the last row's at least.
  // Pages that lie wholly behind the first row's window may be kNoPage.
  std::vector<std::span<const PageId>> page_tables;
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
