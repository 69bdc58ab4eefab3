// The page pool, the prefix tree and the scheduler, on a fake network.
#include <algorithm>

#include "test/harness.h"
#include "test/random_traffic.h"

namespace rekindle::test {
namespace {

std::vector<Token> text(int count, uint64_t seed) { return random_tokens(count, kFakeVocabulary, seed); }

std::vector<Token> joined(std::vector<Token> head, const std::vector<Token>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

// How much of a prompt is cached. Asking caches the rest.
int cached(FakeEngine& fake, std::vector<Token> prompt) {
  return fake.run({.prompt = joined(std::move(prompt), {0})}).end.cached_tokens;
}

}  // namespace

TEST(engine_ends_every_request_and_accounts_for_every_page) {
  int64_t preemptions = 0;
  std::map<ReuseReason, int> reasons;
  for_each_seed(150, [&](Dice& dice) {
    FakeEngine fake(random_setup(dice));
    play_traffic(fake, dice, 30);
    preemptions += fake.engine.stats().preemptions;
    for (const auto& [id, outcome] : fake.outcomes) reasons[outcome.end.reuse]++;
  });
  CHECK(preemptions > 100 && reasons.size() == 5);
}

TEST(engine_reuses_the_longest_prefix_that_it_ever_computed) {
  for_each_seed(40, [](Dice& dice) {
    FakeEngine fake({.context = 200, .spare_pages = 1000, .chunk = 1 + dice.below(80)});
    std::vector<std::vector<Token>> computed{{}};
    for (int turn = 0; turn < 20; turn++) {
      std::vector<Token> prompt = computed[dice.below(static_cast<int>(computed.size()))];
      prompt.resize(dice.below(std::min(150, static_cast<int>(prompt.size())) + 1));
      prompt = joined(prompt, text(dice.below(40) + (prompt.empty() ? 1 : 0), dice.below(3)));
      int longest = 0;
      for (const std::vector<Token>& earlier : computed) longest = std::max(longest, common_prefix(earlier, prompt));
      const Outcome& outcome = fake.run({.prompt = prompt, .max_tokens = 1 + dice.below(40)});
      CHECK(outcome.end.cached_tokens == std::min(longest, static_cast<int>(prompt.size()) - 1));
      computed.push_back(joined(prompt, outcome.ids()));
      computed.back().pop_back();
    }
  });
}

TEST(page_pool_agrees_with_a_plain_count) {
  for_each_seed(20, [](Dice& dice) {
    PagePool pool(6);
    std::vector<PageId> holds, nodes;
    const auto distinct = [](std::vector<PageId> pages) {
      std::sort(pages.begin(), pages.end());
      return std::unique(pages.begin(), pages.end()) - pages.begin();
    };
    const auto take = [&](std::vector<PageId>& pages) {
      std::swap(pages[dice.below(static_cast<int>(pages.size()))], pages.back());
      const PageId page = pages.back();
      pages.pop_back();
      return page;
    };
    for (int i = 0; i < 300; i++) {
      const std::vector<PageId> used = joined(holds, nodes);
      const int action = dice.below(7);
      if (action == 0) {
        const PageId page = pool.allocate();
        CHECK((page == kNoPage) == (distinct(used) == 6) && page < 6 && std::ranges::count(used, page) == 0);
        if (page != kNoPage) holds.push_back(page);
      }
      if (action == 1 && !used.empty()) pool.hold(holds.emplace_back(used.back()));
      if (action == 2 && !used.empty()) pool.cache(nodes.emplace_back(used.front()));
      if ((action == 3 || action == 4) && !holds.empty()) pool.release(take(holds));
      if (action == 5 && !nodes.empty()) pool.uncache(take(nodes));
      CHECK(pool.held_pages() == distinct(holds) && pool.cached_pages() == distinct(nodes));
      CHECK(pool.free_pages() == 6 - distinct(joined(holds, nodes)));
    }
  });
}

TEST(engine_gives_the_reason_for_what_it_reused) {
  const auto after_486 = [](std::vector<Token> prompt, bool warm_resume = true) {
    FakeEngine fake({.warm_resume = warm_resume});
    CHECK(fake.run({.prompt = {4, 8, 6}, .max_tokens = 1}).end.reuse == ReuseReason::kNew);
    const int64_t before = fake.network.rows_run;
    const FinishEvent end = fake.run({.prompt = std::move(prompt), .max_tokens = 1}).end;
    return std::tuple(end.reuse, end.cached_tokens, fake.network.rows_run - before);
  };
  CHECK(after_486({4, 8, 6}, false) == std::tuple(ReuseReason::kNew, 0, 3));
  CHECK(after_486({5, 8, 6}) == std::tuple(ReuseReason::kNew, 0, 3));
  CHECK(after_486({4, 8, 6, 2, 9}) == std::tuple(ReuseReason::kExactPrefix, 3, 2));
  CHECK(after_486({4, 8, 6}) == std::tuple(ReuseReason::kEqual, 2, 1));
  CHECK(after_486({4, 5, 6, 2}) == std::tuple(ReuseReason::kMismatch, 1, 3));
}

TEST(engine_keeps_windows_behind_resume_points_and_the_end) {
  const std::vector<Token> prompt = text(400, 1);
  const auto edited_at = [&](int position) {
    FakeEngine fake({.windows = {20}});
    fake.run({.prompt = prompt, .max_tokens = 1, .resume_points = {100}});
    const std::vector<Token> head(prompt.begin(), prompt.begin() + position);
    const FinishEvent end = fake.run({.prompt = joined(head, {(prompt[position] + 1) % kFakeVocabulary})}).end;
    CHECK(end.matched_tokens == position);
    return std::pair(end.reuse, end.cached_tokens);
  };
  CHECK(edited_at(100) == std::pair(ReuseReason::kMismatch, 100));
  CHECK(edited_at(399) == std::pair(ReuseReason::kMismatch, 399));
  CHECK(edited_at(250) == std::pair(ReuseReason::kWindowEvicted, 128));
  CHECK(edited_at(40) == std::pair(ReuseReason::kWindowEvicted, 0));
}

TEST(engine_evicts_unpinned_pages_first_then_the_oldest_session) {
  FakeEngine fake({.context = 128, .spare_pages = 2});
  fake.run({.prompt = text(64, 1), .session = "old"});
  fake.run({.prompt = text(64, 2), .session = "new"});
  for (int i = 0; i < 5; i++) fake.run({.prompt = text(90, 10 + i)});
  fake.run({.prompt = text(120, 3)});
  CHECK(fake.engine.stats().sessions == 2);
  CHECK(cached(fake, text(64, 2)) == 64 && cached(fake, text(64, 1)) == 32);
}

TEST(engine_unpins_the_oldest_session_past_the_limit) {
  FakeEngine fake({.context = 128, .spare_pages = 2, .max_sessions = 1});
  fake.run({.prompt = text(64, 1), .session = "old"});
  fake.run({.prompt = text(64, 2), .session = "new"});
  for (int i = 0; i < 5; i++) fake.run({.prompt = text(90, 10 + i)});
  CHECK(fake.engine.stats().sessions == 1);
  CHECK(cached(fake, text(64, 2)) == 64 && cached(fake, text(64, 1)) == 0);
}

TEST(engine_forgets_a_session_that_took_no_pin) {
  FakeEngine fake;
  fake.run({.prompt = text(70, 1), .session = "a", .pins_session = false});
  CHECK(fake.engine.stats().sessions == 0 && fake.engine.stats().cached_pages == 3);
  fake.engine.forget_session("a");
  CHECK(fake.engine.stats().cached_pages == 0);
}

TEST(engine_forgets_what_only_the_session_used) {
  for (const int shared : {64, 70}) {
    FakeEngine fake({.windows = {300}});
    const std::vector<Token> system = text(shared, 1), own = joined(system, text(80, 2));
    fake.run({.prompt = system});
    fake.run({.prompt = own, .max_tokens = 30, .session = "a"});
    fake.engine.forget_session("unknown");
    CHECK(fake.engine.stats().sessions == 1);
    fake.engine.forget_session("a");
    CHECK(fake.engine.stats().sessions == 0);
    // A shared page stays whole.
    CHECK(cached(fake, own) == pages_for(shared) * kPageTokens);
  }
  FakeEngine fake;
  fake.run({.prompt = text(100, 1), .max_tokens = 9, .session = "a"});
  fake.run({.prompt = joined(text(50, 1), text(50, 2)), .max_tokens = 9, .session = "a"});
  fake.engine.forget_session("a");
  CHECK(fake.engine.stats().cached_pages == 0);
}

TEST(engine_forgets_without_cutting_another_session_short) {
  for (const int length : {10, 64, 70}) {
    FakeEngine fake;
    const std::vector<Token> longer = text(length + 9, 1), shorter = text(length, 1);
    fake.run({.prompt = longer, .session = "a"});
    fake.run({.prompt = shorter, .session = "b"});
    fake.engine.forget_session("a");
    CHECK(cached(fake, shorter) == length);
  }
}

TEST(engine_keeps_what_a_cancelled_request_computed) {
  FakeEngine fake({.windows = {20}});
  const RequestId id = fake.submit({.prompt = text(300, 1), .max_tokens = 9});
  fake.step();
  fake.step();
  fake.engine.cancel(id);
  CHECK(!fake.step() && fake.outcomes[id].end.finish == Finish::kCancelled);
  CHECK(cached(fake, text(300, 1)) == 128);
}

TEST(engine_reads_a_shared_prefix_once) {
  FakeEngine fake({.windows = {20}});
  for (Token last = 0; last < 4; last++) fake.submit({.prompt = joined(text(220, 1), {last}), .max_tokens = 1});
  fake.finish_all();
  CHECK(fake.network.rows_run == 224);
}

TEST(engine_goes_on_while_a_mask_is_late) {
  FakeEngine fake;
  fake.masks_in_time = false;
  const RequestId late = fake.submit({.prompt = text(9, 1), .max_tokens = 5, .constrained = true});
  const RequestId other = fake.submit({.prompt = text(9, 2), .max_tokens = 20});
  while (fake.step()) {
  }
  CHECK(fake.has_ended(other) && fake.outcomes[late].tokens.empty() && fake.unanswered.size() == 1);
  fake.masks_in_time = true;
  fake.finish_all();
  fake.check_outcome(late);
}

TEST(engine_refuses_what_can_never_run) {
  const FakeEngine fake;
  const auto refusal = [&](const Request& request) { return error_of([&] { fake.engine.validate(request); }); };
  CHECK(refusal({}) == "the prompt is empty");
  CHECK(refusal({.prompt = text(511, 1)}).empty() && refusal({.prompt = text(512, 1)}).ends_with("context"));
  CHECK(refusal({.prompt = {kFakeVocabulary}}).ends_with("vocabulary"));
  CHECK(refusal({.prompt = {1}, .sampling = {.logit_bias = {{-1, 1}}}}).starts_with("a logit bias"));
  CHECK(refusal({.prompt = {1}, .sampling = {.repetition_penalty = 0}}).starts_with("a sampling setting"));
}

}  // namespace rekindle::test
