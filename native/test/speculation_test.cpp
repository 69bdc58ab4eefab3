// Drafts on a fake network: they change no token and lose no page.
#include <algorithm>

#include "test/harness.h"
#include "test/random_traffic.h"

namespace rekindle::test {
namespace {

std::vector<Token> text(int count, uint64_t seed) { return random_tokens(count, kFakeVocabulary, seed); }

struct Tally {
  int none = 0, some = 0, all = 0;

  void add(const FakeEngine& fake) {
    for (const auto& [id, outcome] : fake.outcomes) {
      const int drafted = outcome.end.drafted_tokens, accepted = outcome.end.accepted_tokens;
      CHECK(accepted <= drafted && accepted <= std::ssize(outcome.ids()));
      if (drafted > 0) (accepted == 0 ? none : accepted == drafted ? all : some)++;
    }
  }
};

Tally play(FakeDrafter drafter, int seeds) {
  Tally tally;
  for_each_seed(seeds, [&](Dice& dice) {
    FakeSetup setup = random_setup(dice);
    setup.drafter = drafter;
    setup.draft_length = dice.one_in(2) ? 1 + dice.below(12) : 0;
    FakeEngine fake(setup);
    play_traffic(fake, dice, 25);
    tally.add(fake);
  });
  return tally;
}

}  // namespace

TEST(suffix_drafts_change_nothing) {
  const Tally tally = play(FakeDrafter::kSuffix, 60);
  CHECK(tally.none > 0 && tally.some > 0 && tally.all > 0);
}

TEST(drafts_of_a_model_change_nothing) {
  const Tally tally = play(FakeDrafter::kSimilar, 60);
  CHECK(tally.none > 0 && tally.some > 0 && tally.all > 0);
}

TEST(drafts_that_are_always_wrong_change_nothing) {
  for_each_seed(20, [](Dice& dice) {
    FakeEngine fake({.windows = {9}, .drafter = FakeDrafter::kWrong, .draft_length = 1 + dice.below(7)});
    const Request request{.prompt = text(1 + dice.below(70), 1),
                          .max_tokens = 50,
                          .sampling = {.temperature = dice.one_in(2) ? 0.F : 2.F},
                          .constrained = dice.one_in(2)};
    const FinishEvent end = fake.run(request).end;
    CHECK(request.constrained || (end.drafted_tokens >= 48 && end.accepted_tokens == 0));
  });
}

// Its logits hang on every slot of its own KV, however the pages were shared, copied, evicted or left unread.
TEST(draft_model_reads_the_right_kv_in_any_traffic) {
  int checked = 0;
  for_each_seed(80, [&](Dice& dice) {
    FakeSetup setup = random_setup(dice);
    setup.drafter = FakeDrafter::kSimilar;
    setup.draft_length = dice.below(6);
    FakeEngine fake(setup);
    play_traffic(fake, dice, 25);
    for (const Request& request : fake.requests) {
      std::vector<Token> tokens = request.prompt;
      for (const Token token : fake.outcomes[request.id].ids()) tokens.push_back(token);
      FakeModel::Reader reader(fake.draft_network.model);
      std::vector<std::vector<float>> expected;
      expected.reserve(tokens.size());
      for (const Token token : tokens) expected.push_back(reader.read(token));
      for (const DraftLogits& row : fake.outcomes[request.id].end.draft_logits) {
        CHECK(row.index > 0 || row.logits == expected[row.position - 1]);
        checked++;
      }
    }
  });
  CHECK(checked > 10000);
}

TEST(draft_model_that_equals_the_target_is_always_right_and_resumes_warm) {
  FakeEngine fake({.windows = {9}, .drafter = FakeDrafter::kTwin, .draft_length = 5});
  Request request{.prompt = text(100, 1), .max_tokens = 61, .sampling = {.temperature = 1.5F, .seed = 3}};
  for (int turn = 0; turn < 3; turn++) {
    const int64_t before = fake.draft_network.rows_run;
    const Outcome& outcome = fake.run(request);
    CHECK(outcome.end.drafted_tokens == 50 && outcome.end.accepted_tokens == 50);
    CHECK(fake.draft_network.rows_run - before <= std::ssize(request.prompt) - outcome.end.cached_tokens + 61);
    for (const Token token : outcome.ids()) request.prompt.push_back(token);
    request.prompt.push_back(3);
  }
}

TEST(turn_after_a_speculative_or_cancelled_one_is_as_warm) {
  for_each_seed(60, [](Dice& dice) {
    const FakeDrafter drafter =
        std::array{FakeDrafter::kSuffix, FakeDrafter::kTwin, FakeDrafter::kWrong}[dice.below(3)];
    const int window = 1 + dice.below(40);
    FakeEngine fake({.windows = {window}, .drafter = drafter, .draft_length = 7}), plain({.windows = {window}});
    Request request{.prompt = text(40 + dice.below(40), 1), .max_tokens = 2 + dice.below(80), .session = "a"};
    if (dice.one_in(2)) request.stop_tokens = {dice.below(kFakeVocabulary)};
    const RequestId id = fake.submit(request);
    for (int steps = dice.one_in(2) ? 3 + dice.below(9) : 999; steps > 0; steps--) fake.step();
    fake.engine.cancel(id);
    fake.finish_all();
    const Outcome& first = fake.outcomes[id];
    if (first.end.finish == Finish::kCancelled) request.max_tokens = static_cast<int>(first.tokens.size());
    CHECK(plain.run(request).ids() == first.ids());

    for (const Token token : first.ids()) request.prompt.push_back(token);
    request.prompt.insert(request.prompt.end(), {1, 2, 3});
    const FinishEvent after_drafts = fake.run(request).end, after_plain = plain.run(request).end;
    CHECK(after_drafts.cached_tokens == after_plain.cached_tokens && after_drafts.reuse == ReuseReason::kExactPrefix);
    CHECK(after_drafts.cached_tokens >= std::ssize(request.prompt) - 4);
  });
}

TEST(suffix_drafter_continues_the_longest_match) {
  SuffixDrafter drafter(1);
  const auto drafted = [&](std::vector<Token> tokens, const std::string& session = "") {
    Sequence sequence({.prompt = std::move(tokens), .session = session}, 99, {});
    Draft draft{&sequence, 3};
    drafter.extend(std::array{&draft});
    std::vector<Token> found;
    found.reserve(draft.tokens.size());
    for (const DraftToken& row : draft.tokens) found.push_back(row.token);
    return found;
  };
  const auto reply = [&](const std::vector<Token>& tokens, const std::string& session) {
    Sequence sequence({.prompt = {0}, .session = session}, 99, {});
    sequence.tokens.insert(sequence.tokens.end(), tokens.begin(), tokens.end());
    drafter.remember_reply(sequence);
  };
  CHECK(drafted({1, 2, 3}).empty());
  CHECK(drafted({1, 2, 3, 4, 5, 9, 2, 6, 1, 2}) == std::vector{3, 4, 5});
  CHECK(drafted({2, 3, 2, 4, 5, 6, 2}) == std::vector{4, 5, 6});
  CHECK(drafted({7, 1, 2, 1, 2}) == std::vector{1, 2, 1});

  reply({5, 6, 7, 8}, "a");
  reply({9, 9}, "a");
  CHECK(drafted({6, 1, 5, 6}, "a") == std::vector{7, 8} && drafted({5, 6}, "b").empty() && drafted({5, 6}).empty());
  drafter.forget(session_id("a"));
  CHECK(drafted({5, 6}, "a").empty());
  reply({5, 6, 7}, "a");
  reply({1}, "b");
  CHECK(drafted({5, 6}, "a").empty());
}

}  // namespace rekindle::test
