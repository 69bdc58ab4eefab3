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
  for (int row = 0; row < 4; row++) {
    double error = 0, size = 0;
    for (int token = 0; token < kTokens; token++) {
      error += std::pow(actual[row][token] - expected[row][token], 2);
      size += std::pow(expected[row][token], 2);
    }
    CHECK(std::sqrt(error / size) < 5e-3);
  }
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
