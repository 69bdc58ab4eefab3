// Hybrids with random weights, on whichever device the command line names.
#include <cmath>

#include "test/random_traffic.h"
#include "test/saved_kv.h"

namespace rekindle::test {
namespace {

// Suffix drafts are often right in so small a vocabulary.
constexpr int kTokens = 6;
const ModelShape kShape{.layers = 3,
                        .width = 64,
                        .ffn = 64,
                        .heads = 2,
                        .kv_heads = 2,
                        .head_size = 128,
                        .vocabulary = 32,
                        .context = 160,
                        .head_norms = true,
                        .delta = DeltaShape{1, 2, 32, 16}};

struct Setup {
  LoadOptions load{.kv_bytes = size_t{1} << 20, .snapshot_bytes = size_t{1} << 18};
  int draft_length = 0;
  bool warm_resume = true;
};

std::unique_ptr<Runtime> start(const Setup& setup) {
  return std::make_unique<Runtime>(
      OpenedDevice{open_test_device()}, random_model(kShape, "Q8_0"),
      RuntimeOptions{{},
                     setup.load,
                     {.token_count = kTokens,
                      .warm_resume = setup.warm_resume,
                      .mask_wait = {},
                      .drafts = {.enabled = setup.draft_length > 0, .fixed_length = setup.draft_length}}});
}

Setup with_mtp() {
  Setup setup{.draft_length = 3};
  setup.load.draft = random_mtp(random_model(kShape, "Q8_0"), kShape, "Q8_0");
  return setup;
}

Request request_for(std::vector<Token> prompt, int max_tokens) {
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens,
          .sampling = {.temperature = 2, .seed = 7},
          .return_logits = true};
}

template <class Item>
std::vector<std::vector<float>> logits_of(const std::vector<Item>& items) {
  std::vector<std::vector<float>> rows;
  rows.reserve(items.size());
  for (const Item& item : items) rows.push_back(item.logits);
  return rows;
}

// Requests that branch off each other, with masks that come late, and cancels.
class Traffic {
 public:
  explicit Traffic(Dice& dice) : dice_(dice) {}

  void play(Engine& engine, int count) {
    const size_t end = requests.size() + count;
    for (int steps = 0; requests.size() < end || engine.stats().running + engine.stats().waiting > 0; steps++) {
      CHECK(steps < 10000);
      if (requests.size() < end && dice_.one_in(3)) engine.submit(requests.emplace_back(next()));
      if (dice_.one_in(40)) engine.cancel(std::ssize(requests) - 1);
      engine.step([&] { answer_masks(engine); });
      answer_masks(engine);
    }
  }

  std::vector<Request> requests;
  std::map<RequestId, Outcome> outcomes;

 private:
  Request next() {
    std::vector<Token> prompt;
    if (!requests.empty() && !dice_.one_in(4)) {
      const int earlier = dice_.below(static_cast<int>(requests.size()));
      prompt = requests[earlier].prompt;
      for (const Token token : outcomes[earlier].ids()) prompt.push_back(token);
      if (dice_.one_in(3) || prompt.size() > 90) prompt.resize(dice_.below(static_cast<int>(prompt.size())));
    }
    for (int added = 1 + dice_.below(40); added > 0; added--) prompt.push_back(dice_.below(kTokens));
    Request request = request_for(prompt, 2 + dice_.below(14));
    request.id = std::ssize(requests), request.constrained = dice_.one_in(3);
    request.resume_points = {dice_.below(static_cast<int>(prompt.size()))};
    return request;
  }

  // The masks allow every token, so a plain run must give the same ones.
  void answer_masks(Engine& engine) {
    for (MaskEvent& event : collect(engine, outcomes)) unanswered_.push_back(std::move(event));
    if (dice_.one_in(2)) return;
    for (const MaskEvent& event : std::exchange(unanswered_, {}))
      engine.provide_masks(event.id, std::vector(1 + event.draft_tokens.size(), Mask{~0U}));
  }

  Dice& dice_;
  std::vector<MaskEvent> unanswered_;
};

}  // namespace

TEST(model_with_recurrent_layers_gives_the_same_bits_in_any_traffic) {
  const auto plain = start({.warm_resume = false});
  int64_t preemptions = 0, restored = 0, accepted = 0, rejected = 0;
  for_each_seed(is_gpu(*plain->opened.device) ? 3 : 24, [&, round = 0](Dice& dice) mutable {
    Setup setup = round % 3 == 0 ? with_mtp() : Setup{.draft_length = 1 + dice.below(6)};
    if (round++ % 3 == 1)
      setup.load.draft = random_dflash(random_model(kShape, "Q8_0"), {1, 64, 64, 2, 1, 64, 32, 160}, "Q8_0", {0, 2}, 4);
    setup.load.chunk_tokens = 1 + dice.below(50);
    // Six pages hold one context. Beside them there is room for a few states.
    const size_t draft_page = !setup.load.draft.present() ? 0 : setup.load.draft.find("mtp") != nullptr ? 32 : 8;
    setup.load.kv_bytes = (6 * (32 + draft_page) + 60) << 10;
    const SavedKv disk;
    Traffic traffic(dice);
    for (int run = 0; run < 2; run++) {
      const auto runtime = start(setup);
      Engine& engine = runtime->engine;
      engine.open_disk(disk.options());
      traffic.play(engine, 6);
      save_all(engine);
      const EngineStats stats = engine.stats();
      CHECK(stats.held_pages == 0 && stats.snapshots.running_states == 0);
      CHECK(stats.snapshots.kept + stats.snapshots.free == runtime->model.network->shape().states.snapshots);
      preemptions += stats.preemptions, restored += disk_stats(engine).restored_snapshots;
    }
    for (Request request : traffic.requests) {
      const Outcome& outcome = traffic.outcomes.at(request.id);
      CHECK(outcome.end.finish != Finish::kFailed);
      request.constrained = false;
      std::vector<OutputToken> expected = run_all(plain->engine, {request})[0].tokens;
      if (outcome.end.finish == Finish::kCancelled) expected.resize(outcome.tokens.size());
      CHECK(logits_of(outcome.tokens) == logits_of(expected));
      accepted += outcome.end.accepted_tokens, rejected += outcome.end.drafted_tokens - outcome.end.accepted_tokens;
    }
  });
  CHECK(restored > 0 && accepted > 0 && rejected > 0);
  CHECK(preemptions > 0 || is_gpu(*plain->opened.device));
}

TEST(model_with_an_mtp_head_drafts_the_same_cold_warm_batched_and_restored) {
  Request first = request_for(random_tokens(50, kTokens, 1), 6);
  first.resume_points = {20}, first.system_end = 20;
  Request branched = request_for(random_tokens(21, kTokens, 1), 6), continued = request_for(first.prompt, 6);
  branched.prompt.back() = (branched.prompt.back() + 1) % kTokens;
  const SavedKv disk;
  const auto warm = start(with_mtp());
  warm->engine.open_disk(disk.options());
  for (const Token token : run_all(warm->engine, {first})[0].ids()) continued.prompt.push_back(token);
  save_all(warm->engine);
  const auto restarted = start(with_mtp());
  restarted->engine.open_disk(disk.options());

  Setup cold = with_mtp();
  cold.warm_resume = false, cold.load.chunk_tokens = 7;
  const auto alone = start(cold);
  const std::vector expected{run_all(alone->engine, {branched})[0], run_all(alone->engine, {continued})[0]};
  for (Runtime* runtime : {warm.get(), restarted.get()}) {
    const std::vector<Outcome> actual = run_all(runtime->engine, {branched, continued});
    CHECK(actual[0].end.cached_tokens == 20 && actual[1].end.cached_tokens == 55);
    for (size_t i = 0; i < actual.size(); i++)
      CHECK(!actual[i].end.draft_logits.empty() &&
            logits_of(actual[i].end.draft_logits) == logits_of(expected[i].end.draft_logits));
  }
}

TEST(model_whose_state_does_not_fit_a_budget_is_refused_with_the_bytes) {
  // Two layers, each with 2 matrices of 32 by 16 and 3 rows of 96 channels.
  CHECK(error_of([] { start({{.snapshot_bytes = 10495}}); }).find("takes 10496 bytes") != std::string::npos);
  CHECK(error_of([] { start({{.kv_bytes = 20000}}); }).find("10496 bytes for one recurrent state") !=
        std::string::npos);
  CHECK(error_of([] { start({{.draft = as_draft(random_model(kShape, "Q8_0"))}}); }).ends_with("cannot be a draft"));
}

}  // namespace rekindle::test
