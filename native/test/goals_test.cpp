#include "test/goals.h"

#include <cmath>

#include "test/harness.h"

namespace rekindle::test {

// A row throws if a step fails, as it would on pages that were never written, or if it checks fewer draft tokens.
TEST(goals_are_all_measured_at_a_tiny_size) {
  std::vector<GoalRow> rows;
  measure_goals(*open_test_device(), goal_sizes("tiny"), 1e9, 1, [&](const GoalRow& row) { rows.push_back(row); });
  CHECK(rows.size() == 5);
  for (const GoalRow& row : rows) CHECK(row.ms > 0 && row.figure > 0 && std::isfinite(row.figure));
}

TEST(goals_count_the_weights_that_a_token_reads) {
  // Q8_0 has 34 bytes for 32 weights. Attention has 384 rows of 64, two experts 192, and the head 200.
  constexpr size_t kMatrices = (384 + 192 + 200) * 64 / 32 * 34, kRouter = 8 * 64 * 2, kGains = 5 * 64 * 4;
  CHECK(bytes_for_one_token(random_model(goal_sizes("tiny").experts, "Q8_0")) == kMatrices + kRouter + kGains);
}

}  // namespace rekindle::test
