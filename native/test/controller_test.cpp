// The controller's choices, on a simulated clock.
#include <cmath>

#include "test/harness.h"
#include "test/random_traffic.h"

namespace rekindle::test {
namespace {

// Bound by memory up to a few rows and by arithmetic after them; bound by arithmetic at once; hardly ever bound by it.
const std::vector<FakeMachine> kMachines{{4, 0.15, 0.1}, {1, 0.45, 0.1}, {32, 0.02, 0.1}};

// The speed with drafts over that without, on the same requests and the same noise.
double speed_up(FakeSetup setup, const SamplingSettings& sampling) {
  setup.sequences = 64;
  const auto seconds = [&](FakeDrafter drafter) {
    setup.drafter = drafter;
    FakeEngine fake(setup);
    for (int i = 0; i < 4; i++) {
      Request request{.prompt = random_tokens(5, kFakeVocabulary, i), .max_tokens = 300, .sampling = sampling};
      request.sampling.seed = i;
      fake.run(request);
    }
    return fake.seconds;
  };
  const FakeDrafter drafter = setup.drafter;
  return seconds(FakeDrafter::kNone) / seconds(drafter);
}

const SamplingSettings kUnpredictable{.temperature = 100}, kRepetitive{.logit_bias = {{3, 50}}};

}  // namespace

TEST(controller_loses_next_to_nothing_on_useless_drafts) {
  for (FakeMachine machine : kMachines) {
    CHECK(speed_up({.drafter = FakeDrafter::kSuffix, .machine = machine}, kUnpredictable) > 0.985);
    for (const double draft_cost : {0.1, 0.4}) {
      machine.draft_cost = draft_cost;
      CHECK(speed_up({.drafter = FakeDrafter::kWrong, .machine = machine}, kUnpredictable) > 0.975);
    }
  }
}

TEST(controller_comes_close_to_the_best_fixed_length) {
  for (const FakeMachine& machine : kMachines) {
    for (const auto& [drafter, sampling] : {std::pair{FakeDrafter::kSuffix, kRepetitive},
                                            {FakeDrafter::kSuffix, {}},
                                            {FakeDrafter::kSimilar, {.temperature = 2}}}) {
      double best = 1;
      for (const int length : {1, 3, 7, 31})
        best = std::max(best, speed_up({.drafter = drafter, .draft_length = length, .machine = machine}, sampling));
      CHECK(best > 1.1 && speed_up({.drafter = drafter, .machine = machine}, sampling) > 0.85 * best);
    }
  }
}

TEST(controller_keeps_one_request_from_slowing_the_others) {
  const auto four_free_rows = [](int count) { return std::max(1.0, 0.25 * (2 + count)); };
  const Survival sure(63, 1.F), unsure{0.5F, 0.25F};
  CHECK(allot(std::vector(1, sure), 1, 63, [](int count) { return 1 + 0.1 * count; }).counts == std::vector{63});
  CHECK(allot(std::vector{sure, Survival()}, 2, 62, four_free_rows).counts == std::vector{2, 0});
  CHECK(allot(std::vector{sure, sure}, 2, 10, [](int /*count*/) { return 1; }).counts == std::vector{5, 5});
  CHECK(allot(std::vector{sure, unsure}, 2, 3, [](int /*count*/) { return 1; }).counts == std::vector{2, 1});
  CHECK(allot(std::vector(1, unsure), 1, 63, [](int count) { return 1 + count; }).counts == std::vector{0});
}

TEST(step_costs_follow_a_drifting_machine_and_outlive_a_stall) {
  StepCosts costs;
  Dice dice(1);
  const auto truth = [](int rows) { return std::max(1.0, 0.2 * rows); };
  for (int step = 0; step < 600; step++) {
    const int rows = std::array{1, 1, 1, 4, 16}[dice.below(5)];
    costs.observe(rows, truth(rows) * (1 + step / 300.0) * (step % 97 == 3 ? 40 : 1));
  }
  for (const int rows : {1, 4, 16}) CHECK(std::abs(costs.seconds(rows) / (3 * truth(rows)) - 1) < 0.1);
}

}  // namespace rekindle::test
