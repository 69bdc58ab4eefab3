// How prompts share the steps, and what a request is told of its prefill. It runs on a fake network.
#include <algorithm>
#include <thread>

#include "test/harness.h"
#include "test/random_traffic.h"

namespace rekindle::test {
namespace {

constexpr FakeSetup kLarge{.context = 4200, .spare_pages = 400, .chunk = 256};

Request prompt_of(int length, uint64_t seed, int max_tokens = 1) {
  return {.prompt = random_tokens(length, kFakeVocabulary, seed), .max_tokens = max_tokens};
}

// The rows that the network runs from now until the request has ended.
int64_t rows_until_end(FakeEngine& fake, RequestId id) {
  const int64_t before = fake.network.rows_run;
  while (!fake.has_ended(id)) CHECK(fake.step());
  return fake.network.rows_run - before;
}

}  // namespace

TEST(engine_gives_a_short_prompt_most_of_the_rows_beside_a_long_one) {
  for (const bool streams : {false, true}) {
    for (const int length : {40, 200, 1000}) {
      FakeEngine fake(kLarge);
      if (streams) fake.submit(prompt_of(1, 1, 4000));
      fake.submit(prompt_of(4000, 2));
      fake.step();
      CHECK(rows_until_end(fake, fake.submit(prompt_of(length, 3))) <= length * 8 / 5);
    }
  }
}

TEST(engine_gives_streams_a_share_of_the_time_between_dear_chunks) {
  FakeEngine fake({.context = 4200, .spare_pages = 400, .machine = {.row_cost = 2}, .streams_alone = 0.25});
  const RequestId stream = fake.submit(prompt_of(1, 1, 4000));
  fake.step();
  const RequestId cold = fake.submit(prompt_of(960, 2));
  double alone = 0, shared = 0;
  while (!fake.has_ended(cold)) {
    const double start = fake.seconds;
    const int64_t rows = fake.network.rows_run;
    CHECK(fake.step());
    (fake.network.rows_run == rows + 1 ? alone : shared) += fake.seconds - start;
  }
  CHECK(alone > 0.2 * shared && alone < 0.35 * shared);
  // With no stream left, a prompt does not wait.
  fake.engine.cancel(stream);
  CHECK(rows_until_end(fake, fake.submit(prompt_of(200, 3))) == 200);
}

TEST(engine_lets_no_long_prompt_starve) {
  for_each_seed(10, [](Dice& dice) {
    FakeEngine fake(kLarge);
    const RequestId cold = fake.submit(prompt_of(1000, 0));
    const int longest = 2 + dice.below(300);
    for (int step = 0; !fake.has_ended(cold); step++) {
      while (fake.engine.stats().running + fake.engine.stats().waiting < 4)
        fake.submit(prompt_of(2 + dice.below(longest), fake.requests.size()));
      fake.step();
      // Each step gives it a quarter of the smaller chunk, or more.
      CHECK(step < 1000 / 6);
    }
  });
}

TEST(engine_books_the_steps_of_others_as_waiting) {
  FakeEngine fake(kLarge);
  fake.network.on_forward = [](int /*rows*/) { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
  fake.submit(prompt_of(2000, 1));
  const RequestId second = fake.submit(prompt_of(2100, 2));
  for (int step = 0; step < 4; step++) fake.step();
  fake.engine.cancel(second);
  fake.step();
  const FinishEvent& end = fake.outcomes[second].end;
  CHECK(end.processed_tokens == 0 && end.queue_ms >= 20 && end.prefill_ms >= 0);
}

TEST(engine_reports_how_far_a_prompt_has_been_read) {
  FakeEngine fake;
  fake.run(prompt_of(70, 1));
  Request request = prompt_of(300, 1, 5);
  request.id = 9;
  request.reports_progress = true;
  fake.engine.submit(request);
  for (int step = 0; step < 3; step++) fake.engine.step();
  fake.engine.cancel(request.id);
  std::vector<int> processed;
  for (const Event& event : fake.engine.take_events()) {
    if (const auto* progress = std::get_if<ProgressEvent>(&event)) processed.push_back(progress->processed_tokens);
    if (const auto* end = std::get_if<FinishEvent>(&event)) processed.push_back(end->processed_tokens);
  }
  CHECK(processed == std::vector({134, 198, 262, 262}));
}

TEST(engine_computes_a_whole_prompt_on_request) {
  FakeEngine fake;
  Request request = prompt_of(100, 1, 3);
  fake.run(request);
  request.uses_cache = false;
  const int64_t before = fake.network.rows_run;
  CHECK(fake.run(request).end.cached_tokens == 0 && fake.network.rows_run - before == 102);
}

TEST(engine_gives_no_rows_to_a_paused_request) {
  FakeEngine fake;
  const RequestId paused = fake.submit(prompt_of(9, 1, 20)), other = fake.submit(prompt_of(9, 2, 20));
  fake.step();
  fake.engine.set_paused(paused, true);
  while (fake.step()) {
  }
  CHECK(fake.has_ended(other) && fake.outcomes[paused].tokens.size() == 1);
  fake.engine.set_paused(paused, false);
  fake.finish_all();
  fake.check_outcome(paused);
}

}  // namespace rekindle::test
