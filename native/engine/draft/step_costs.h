// How long a forward pass takes for each number of rows, learnt from the passes that run.
#pragma once
#include <array>

namespace rekindle {

// The machine's load and the context's depth move all times together, so a curve and its scale are kept apart.
// Only a change of width says something about the curve.
class StepCosts {
 public:
  StepCosts() { fill_unmeasured(); }

  void observe(int rows, double seconds);
  [[nodiscard]] double seconds(int rows) const { return scale_ * curve_at(rows); }
  // The first passes also pay for page faults.
  [[nodiscard]] bool is_known() const { return observations_ >= 3; }

 private:
  static constexpr std::array kKnots{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256};
  static constexpr int kCount = kKnots.size();

  static int knot_for(int rows);
  [[nodiscard]] double curve_at(int rows) const;
  void fill_unmeasured();

  std::array<double, kCount> curve_{1};
  std::array<double, kCount> evidence_{};  // fades; 0 if never measured
  std::array<double, 5> recent_scales_{};
  double scale_ = 1;
  int last_knot_ = -1;
  long long observations_ = 0;
};

}  // namespace rekindle
