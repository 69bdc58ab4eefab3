#include "test/random_traffic.h"

#include <cstdlib>

#include "test/harness.h"

namespace rekindle::test {
namespace {

std::string random_session(Dice& dice) { return "s" + std::to_string(dice.below(4)); }

std::vector<Token> random_prompt(const FakeEngine& fake, Dice& dice) {
  std::vector<Token> prompt;
  if (!fake.requests.empty() && !dice.one_in(5)) {
    const int count = static_cast<int>(fake.requests.size());
    const Request& earlier = fake.requests[count - 1 - dice.below(std::min(count, 5))];
    prompt = earlier.prompt;
    if (fake.outcomes.contains(earlier.id) && !dice.one_in(3)) {
      for (const Token token : fake.outcomes.at(earlier.id).ids()) prompt.push_back(token);
    }
    if (dice.one_in(3)) prompt.resize(dice.below(static_cast<int>(prompt.size())));
    if (dice.one_in(8)) prompt.resize(prompt.size() / kPageTokens * kPageTokens);
  }
  const int added = prompt.empty() || !dice.one_in(4) ? 1 + dice.below(dice.one_in(3) ? 120 : 12) : 0;
  for (int i = 0; i < added; i++) prompt.push_back(dice.below(kFakeVocabulary));
  prompt.resize(std::min<size_t>(prompt.size(), fake.network.shape().limits.context - 1));
  return prompt;
}

Request random_request(const FakeEngine& fake, Dice& dice) {
  Request request{.prompt = random_prompt(fake, dice), .max_tokens = dice.below(dice.one_in(3) ? 120 : 20)};
  if (dice.one_in(3)) request.stop_tokens = {dice.below(kFakeVocabulary)};
  if (dice.one_in(2)) request.sampling = {.temperature = 1, .top_p = 0.95F, .seed = 1ULL * dice.below(3)};
  // Powers of two, whose sums are the same in any order.
  if (dice.one_in(5)) request.sampling.frequency_penalty = 0.5F;
  if (dice.one_in(5)) request.sampling.presence_penalty = 2;
  if (dice.one_in(5)) request.sampling.repetition_penalty = 2;
  if (dice.one_in(5)) request.sampling.logit_bias = {{dice.below(kFakeVocabulary), 4.F}};
  request.score_prompt = dice.one_in(12);
  request.speculate = !dice.one_in(6);
  request.constrained = dice.one_in(4);
  request.sampling.repetition_window = request.max_tokens % 2 * (request.max_tokens % 13);
  request.uses_cache = request.max_tokens % 11 != 5;
  if (dice.one_in(2)) request.session = random_session(dice);
  for (int i = dice.below(3); i > 0; i--)
    request.resume_points.push_back(dice.below(static_cast<int>(request.prompt.size()) + 1));
  return request;
}

}  // namespace

FakeSetup random_setup(Dice& dice) {
  FakeSetup setup{.context = 100 + dice.below(200),
                  .spare_pages = dice.below(dice.one_in(3) ? 30 : 4),
                  .chunk = 1 + dice.below(80),
                  .sequences = 1 + dice.below(16),
                  .max_sessions = dice.below(4),
                  .warm_resume = !dice.one_in(10)};
  for (int i = dice.below(3), window = 0; i > 0; i--) setup.windows.push_back(window += 1 + dice.below(60));
  if (setup.chunk % 3 == 0) setup.tile_rows = 8;
  return setup;
}

void play_traffic(FakeEngine& fake, Dice& dice, int requests) {
  const int pace = 2 + dice.below(30);
  while (std::ssize(fake.requests) < requests) {
    while (dice.one_in(pace) || fake.requests.empty()) fake.submit(random_request(fake, dice));
    if (dice.one_in(4 * pace)) fake.engine.cancel(std::ssize(fake.requests) - 1 - dice.below(4));
    if (dice.one_in(6 * pace)) fake.engine.forget_session(random_session(dice));
    fake.masks_in_time = !dice.one_in(4);
    const bool ran = fake.step();
    if (fake.engine.wants_to_save()) fake.engine.save_some();
    const EngineStats stats = fake.engine.stats();
    CHECK(ran || !fake.masks_in_time || stats.waiting + stats.running == 0);
  }
  fake.masks_in_time = true;
  fake.finish_all();
  for (const Request& request : fake.requests) fake.check_outcome(request.id);

  // Whatever is cached must give way to one request that needs a whole context.
  const int context = fake.network.shape().limits.context;
  fake.run({.prompt = random_tokens(context - 2, kFakeVocabulary, 99), .max_tokens = 5});
}

void for_each_seed(int seeds, const std::function<void(Dice&)>& body) {
  if (const char* wanted = std::getenv("REKINDLE_SEEDS")) seeds = std::stoi(wanted);
  for (int seed = 0; seed < seeds; seed++) {
    Dice dice(seed);
    const std::string error = error_of([&] { body(dice); });
    if (!error.empty()) throw std::runtime_error("seed " + std::to_string(seed) + ": " + error);
  }
}

}  // namespace rekindle::test
