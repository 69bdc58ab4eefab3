// Asks for the weights ahead a line at a time, between the products. A burst would stall the core.
#pragma once

// It takes turns between four runs of addresses, since a core reads several streams faster than one.
struct Prefetcher {
  const std::byte* next;
  const std::byte* second;
  const std::byte* third;
  const std::byte* fourth;
  int stride;          // under 64, a line is asked for more than once
  int lines_per_step;  // these two are for step()
  int lines_left;

  template <Cache kCache = Cache::kSecond>
  SIMD_INLINE void next_line() {
    prefetch_line<kCache>(next);
    next = std::exchange(second, std::exchange(third, std::exchange(fourth, next + stride)));
  }

  // Where loops are unrolled: this step's share of kLines lines in kSteps steps.
  template <int kLines, int kSteps, Cache kCache>
  SIMD_INLINE void share(int step) {
    UNROLLED for (int line = step * kLines / kSteps; line < (step + 1) * kLines / kSteps; line++) next_line<kCache>();
  }

  SIMD_INLINE void step() {
    if (lines_left == 0) return;
    for (const int stop = std::max(0, lines_left - lines_per_step); lines_left > stop; lines_left--) next_line();
  }
};
