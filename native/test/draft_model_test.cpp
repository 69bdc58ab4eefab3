// Draft models and DFlash drafts with random weights, on whichever device the command line names.
#include <cmath>

#include "device/reference/reference_device.h"
#include "test/harness.h"
#include "test/random_model.h"
#include "test/saved_kv.h"

namespace rekindle::test {
namespace {

constexpr int kTokens = 90;

Value target_model(const std::string& weights = "Q8_0") {
  return random_model({2, 64, 64, 2, 1, 64, kTokens, 320, 40}, weights);
}

// Its first layer slides and its second does not.
Value dflash_for(const Value& target) {
  const std::string weights(info(target.find("embedding")->get_if<MatrixSource>()->type).name);
  Value draft = random_dflash(target, {2, 64, 96, 2, 1, 64, kTokens, 320, 21, false, true}, weights, {1, 0}, 6);
  draft["dflash"]["maskToken"] = 5, draft["dflash"]["draftTokens"] = 4;
  return draft;
}

struct Setup {
  Value draft;
  int chunk_tokens = 0;
  size_t kv_bytes = size_t{4} << 20;
  bool on_reference = false;
};

std::unique_ptr<Runtime> start(const Value& target, const Setup& setup) {
  return std::make_unique<Runtime>(
      OpenedDevice{setup.on_reference ? open_reference_device(1) : open_test_device()}, target,
      RuntimeOptions{{},
                     {setup.kv_bytes, 0, setup.chunk_tokens, setup.draft},
                     {.token_count = kTokens, .drafts = {.enabled = setup.draft.present(), .fixed_length = 4}}});
}

Request request_for(std::vector<Token> prompt, int max_tokens) {
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens,
          .sampling = {.temperature = 1, .seed = 7},
          .return_logits = true};
}

using Rows = std::vector<std::vector<float>>;

Rows logits_of(const Outcome& outcome) {
  Rows rows;
  for (const OutputToken& token : outcome.tokens) rows.push_back(token.logits);
  return rows;
}

// As a share of the size of the expected logits.
double error_of_row(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0, size = 0;
  for (size_t token = 0; token < expected.size(); token++) {
    error += std::pow(actual[token] - expected[token], 2);
    size += std::pow(expected[token], 2);
  }
  return std::sqrt(error / size);
}

Rows drafts_of(const Outcome& outcome) {
  Rows rows;
  for (const DraftLogits& row : outcome.end.draft_logits) rows.push_back(row.logits);
  CHECK(!rows.empty());
  return rows;
}

}  // namespace

TEST(model_as_its_own_draft_is_always_right) {
  const Value target = target_model();
  const std::vector requests{request_for(random_tokens(60, kTokens, 1), 11), request_for({1, 2}, 11)};
  const std::vector<Outcome> plain = run_all(start(target, {})->engine, requests);
  const std::vector<Outcome> drafted = run_all(start(target, {as_draft(target)})->engine, requests);
  for (size_t i = 0; i < requests.size(); i++) {
    CHECK(logits_of(drafted[i]) == logits_of(plain[i]));
    CHECK(drafted[i].end.drafted_tokens == 8 && drafted[i].end.accepted_tokens == 8);
  }
}

// The block lies across the edge of a page and of a chunk of keys.
TEST(model_with_dflash_agrees_with_the_reference) {
  const Value target = target_model("F16");
  const Request request = request_for(random_tokens(253, kTokens, 2), 6);
  const Rows actual = drafts_of(run_all(start(target, {dflash_for(target)})->engine, {request})[0]);
  const Rows expected =
      drafts_of(run_all(start(target, {.draft = dflash_for(target), .on_reference = true})->engine, {request})[0]);
  for (int row = 0; row < 4; row++) CHECK(error_of_row(actual[row], expected[row]) < 5e-3);
}

TEST(model_with_dflash_drafts_alike_however_its_context_came_about) {
  const Value target = target_model();
  const Value draft = dflash_for(target);
  Request first = request_for(random_tokens(50, kTokens, 3), 20);
  first.speculate = false;
  const auto runtime = start(target, {draft});
  std::vector<Token> history = first.prompt;
  for (const Token token : run_all(runtime->engine, {first})[0].ids()) history.push_back(token);
  // One goes on after a reply that was made without drafts, and one parts from it.
  std::vector requests{request_for(history, 5), request_for({history.begin(), history.begin() + 61}, 7)};
  requests[1].prompt.push_back(0);
  const std::vector<Outcome> warm = run_all(runtime->engine, requests);
  CHECK(warm[0].end.cached_tokens == 69 && warm[1].end.cached_tokens == 61);

  const auto cold = start(target, {draft, 23});
  const std::vector<Outcome> plain = run_all(start(target, {})->engine, requests);
  for (size_t i = 0; i < requests.size(); i++) {
    CHECK(drafts_of(warm[i]) == drafts_of(run_all(cold->engine, {requests[i]})[0]));
    CHECK(logits_of(warm[i]) == logits_of(plain[i]));
  }
}

TEST(model_with_dflash_keeps_its_context_when_pages_change_hands) {
  const Value target = random_model({2, 64, 64, 2, 1, 64, kTokens, 64}, "Q8_0");
  const Value draft = dflash_for(target);
  const auto tight = start(target, {draft, 0, 3 * KvShape{4, 1, 64}.page_bytes()});
  for (int i = 0; i < 5; i++) run_all(tight->engine, {{.prompt = random_tokens(5, kTokens, i), .max_tokens = 1}});
  const Request request = request_for(random_tokens(5, kTokens, 9), 4);
  CHECK(drafts_of(run_all(tight->engine, {request})[0]) ==
        drafts_of(run_all(start(target, {draft})->engine, {request})[0]));
}

// The reply's last features still wait in the draft's backlog when the pages are saved.
TEST(model_with_dflash_or_a_draft_model_drafts_alike_after_a_restart) {
  const Value target = target_model();
  for (const Value& draft : {dflash_for(target), as_draft(target)}) {
    const SavedKv disk;
    Request request = request_for(random_tokens(70, kTokens, 4), 9);
    const auto first = start(target, {draft}), second = start(target, {draft, 23});
    first->engine.open_disk(disk.options());
    for (const Token token : run_all(first->engine, {request})[0].ids()) request.prompt.push_back(token);
    save_all(first->engine);
    second->engine.open_disk(disk.options());
    const Outcome restored = run_all(second->engine, {request})[0];
    const Outcome cold = run_all(start(target, {draft})->engine, {request})[0];
    CHECK(restored.end.restored_tokens == 78);
    CHECK(logits_of(restored) == logits_of(cold) && drafts_of(restored) == drafts_of(cold));
  }
}

// docs/speculation.md gives these figures.
TEST(dflash_windows_of_muse_glimmer_take_a_fraction_of_what_all_positions_would) {
  const auto added_mib = [](int step_rows, bool keeps_windows) {
    const std::vector<KvLayerSpec> target{{0, 2, 128}, {2048, 2, 128}};
    const KvPlan draft =
        KvPlan::of_draft(std::vector(5, KvLayerSpec{2049, 8, 128}), step_rows, KvType::kF16, keeps_windows);
    const KvPlan alone(target, step_rows), drafted(target, step_rows, KvType::kF16, &draft);
    return std::lround(static_cast<double>(drafted.least_bytes(131072) - alone.least_bytes(131072)) / (1 << 20));
  };
  CHECK(added_mib(256 + 64, true) == 191 && added_mib(512 + 64, true) == 211 && added_mib(256 + 64, false) == 2561);
}

// The store of the draft's window has 21 pages, and the first prompt has 25. No device has a part in that, and
// the emulator would be slow.
TEST(dflash_keeps_only_its_window_and_those_of_resume_points) {
  const Value target = random_model({2, 64, 64, 2, 1, 64, kTokens, 1024, 40}, "Q8_0");
  const Value draft = dflash_for(target);
  const size_t layer = KvShape{1, 1, 64}.page_bytes(), least = (2 * 33 + 6 + 21) * layer;
  const auto tight = start(target, {draft, 16, least + 2 * layer, true}),
             roomy = start(target, {.draft = draft, .on_reference = true});
  CHECK(tight->model.network->shape().limits.context == 1024);
  CHECK(tight->model.draft->shape().groups.at(kDraftWindowGroup).pages == 21);
  const auto expect_alike = [&](const Request& request) {
    const Outcome outcome = run_all(tight->engine, {request})[0], expected = run_all(roomy->engine, {request})[0];
    CHECK(logits_of(outcome) == logits_of(expected) && drafts_of(outcome) == drafts_of(expected));
    return outcome.end.cached_tokens;
  };
  Request request = request_for(random_tokens(800, kTokens, 5), 6);
  expect_alike(request);
  // These pages have lost their twins. They are computed again for the target's window, and replaced by the cached
  // ones.
  request.prompt.resize(70);
  CHECK(expect_alike(request) == 0);
}

TEST(model_with_dflash_stays_warm_where_the_window_of_its_draft_is_lost) {
  const Value target = random_model({2, 64, 64, 2, 1, 64, kTokens, 320}, "F16");
  const Value draft = random_dflash(target, {1, 64, 96, 2, 1, 64, kTokens, 320, 21, false, true}, "F16", {1, 0}, 6);
  const SavedKv disk;
  const auto first = start(target, {draft});
  first->engine.open_disk(disk.options());
  Request saved = request_for(random_tokens(230, kTokens, 6), 1);
  saved.resume_points = {160};
  run_all(first->engine, {saved});
  save_all(first->engine);
  // The drafts of a request that parts from the saved one, restored and cold.
  const auto drafts_after = [&](int shared, int own) {
    Request request = request_for({saved.prompt.begin(), saved.prompt.begin() + shared}, 7);
    request.prompt.resize(shared + own, (saved.prompt[shared] + 1) % kTokens);
    const auto second = start(target, {draft});
    second->engine.open_disk(disk.options());
    const Outcome restored = run_all(second->engine, {request})[0];
    const Outcome cold = run_all(start(target, {draft})->engine, {request})[0];
    CHECK(restored.end.restored_tokens == shared && logits_of(restored) == logits_of(cold));
    return std::pair{drafts_of(restored), drafts_of(cold)};
  };
  const auto [kept, kept_cold] = drafts_after(160, 2);
  CHECK(kept == kept_cold);
  // Only the anchor's row reaches into the lost page, and in a draft of one layer no other row depends on that.
  const auto [edge, edge_cold] = drafts_after(64, 19);
  for (int row = 0; row < 4; row++) CHECK(error_of_row(edge[row], edge_cold[row]) < 1e-3);
  const auto [lost, lost_cold] = drafts_after(70, 2);
  CHECK(error_of_row(lost[0], lost_cold[0]) > 0.01);
}

// Earlier releases kept every draft as one without windows is kept. The pages of the two have one size.
TEST(dflash_with_a_window_reads_no_page_that_was_saved_without) {
  const Value target = target_model();
  Value whole = dflash_for(target);
  layer_of(whole["network"], 0)["mixer"]["window"] = Value();
  const SavedKv disk;
  const auto restored_with = [&](const Value& draft) {
    const auto runtime = start(target, {draft});
    runtime->engine.open_disk(disk.options());
    const Outcome outcome = run_all(runtime->engine, {request_for(random_tokens(40, kTokens, 7), 1)})[0];
    save_all(runtime->engine);
    return outcome.end.restored_tokens;
  };
  CHECK(restored_with(whole) == 0 && restored_with(dflash_for(target)) == 0);
  CHECK(restored_with(whole) == 39 && restored_with(dflash_for(target)) == 39);
}

TEST(draft_that_does_not_fit_is_refused) {
  const Value target = target_model();
  const auto refusal = [&](const auto& spoil) {
    Value draft = dflash_for(target);
    spoil(draft["dflash"]);
    return error_of([&] { start(target, {draft}); });
  };
  CHECK(refusal([](Value& spec) { spec["taps"] = Value::List{2, 0}; }) ==
        "draft.dflash.taps[0] must be from 0 to 1, and is 2");
  CHECK(refusal([](Value& spec) {
          spec["taps"] = Value::List{1};
        }).ends_with("context.weight must be 64 by 64, and is 64 by 128"));
  CHECK(
      refusal([](Value& spec) { spec["maskToken"] = kTokens; }).ends_with("maskToken must be from 0 to 89, and is 90"));
  // The block must lie within the window.
  CHECK(
      refusal([](Value& spec) { spec["blockLength"] = 22; }).ends_with("blockLength must be from 2 to 21, and is 22"));
  const Value small = as_draft(random_model({1, 64, 64, 2, 1, 64, kTokens - 1, 64}, "Q8_0"));
  CHECK(error_of([&] { start(target, {small}); }).ends_with("than the draft has embeddings"));
}

}  // namespace rekindle::test
