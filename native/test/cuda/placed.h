// Runs one conversation on tiny models of each kind, under any placement.
#pragma once
#include <cmath>

#include "test/cuda/all_cards.h"
#include "test/cuda/steps.h"
#include "test/saved_kv.h"

namespace rekindle::test {

struct TinyModel {
  ModelShape shape;
  Value spec;
  Value draft{};

  [[nodiscard]] Placement on_one_card() const { return {std::vector<LayerPlace>(shape.layers)}; }
  // With every dense block and an untied embedding in host memory too.
  [[nodiscard]] Placement spilled(int frames) const {
    const LayerPlace place{0, true, shape.routing ? std::optional(frames) : std::nullopt};
    return {std::vector(shape.layers, place), !shape.tied};
  }
};

inline constexpr Routing kTinyRouting{6, 2};

// With a DFlash draft that reads its first layer and its last.
inline TinyModel tiny_dense() {
  const ModelShape shape{2, 256, 256, 1, 1, 64, 32, 160, 40, false, true, false, 2, true};
  const Value spec = random_model(shape, "Q4_K_M");
  return {shape, spec, random_dflash(spec, {1, 256, 32, 1, 1, 64, 32, 160}, "Q8_0", {0, 1}, 4)};
}

// With a draft model.
inline TinyModel tiny_gpt_oss() {
  const ModelShape shape{2,  64,   32,    1,     1, 64,    32,   160,
                         40, true, false, false, 2, false, true, Routing{6, 2, false, {1, 1.7F}}};
  return {shape, random_model(shape, "MXFP4_MOE"), as_draft(random_model({1, 64, 32, 1, 1, 64, 32, 160}, "Q8_0"))};
}

// With a shared expert and an MTP head.
inline TinyModel tiny_hybrid() {
  ModelShape shape{3, 64, 32, 1, 1, 64, 32, 160};
  shape.head_norms = true, shape.routing = kTinyRouting, shape.delta = DeltaShape{1, 2, 16, 16};
  const Value spec = random_model(shape, "Q4_0");
  return {shape, spec, random_mtp(spec, shape, "Q8_0")};
}

// With a tied head, and a dense block beside the experts. Its drafts are suffixes.
inline TinyModel tiny_gemma() {
  ModelShape shape{2, 64, 32, 1, 1, 64, 32, 160, 40};
  shape.tied = true, shape.routing = kTinyRouting, shape.global = GlobalLayers{1, true, 0, 0, 96};
  return {shape, random_model(shape, "Q4_K_M")};
}

// A share of 1 turns the twin off.
inline std::unique_ptr<Runtime> start_placed(const TinyModel& model, const Placement& placement, float fetched_share,
                                             bool graphs = true) {
  return std::make_unique<Runtime>(open_all_cards({.graphs = graphs, .threads = 2, .fetched_share = fetched_share}),
                                   model.spec,
                                   RuntimeOptions{.load = {.kv_bytes = size_t{2} << 20,
                                                           .chunk_tokens = 128,
                                                           .draft = model.draft,
                                                           .snapshot_bytes = size_t{1} << 18,
                                                           .main_memory = size_t{8} << 30,
                                                           .placement = placement},
                                                  .engine = {.token_count = 4, .drafts = {.fixed_length = 2}}});
}

inline Request tiny_request(std::vector<Token> prompt, int max_tokens, bool speculate = false) {
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens,
          .sampling = {.temperature = 2, .seed = 7},
          .return_logits = true,
          .speculate = speculate};
}

// Of the target and of its draft.
inline Logits logits_of(const std::vector<Outcome>& outcomes) {
  Logits logits;
  for (const Outcome& outcome : outcomes) {
    for (const OutputToken& token : outcome.tokens) logits.push_back(token.logits);
    for (const DraftLogits& row : outcome.end.draft_logits) logits.push_back(row.logits);
  }
  return logits;
}

// A cold turn of more rows than a cache takes in, a warm one with drafts, and a batch.
inline Logits converse_briefly(Runtime& runtime) {
  std::vector<Token> prompt = random_tokens(66, 4, 1);
  std::vector<Outcome> outcomes = run_all(runtime.engine, {tiny_request(prompt, 3)});
  for (const Token token : outcomes[0].ids()) prompt.push_back(token);
  outcomes.push_back(run_all(runtime.engine, {tiny_request(prompt, 5, true)})[0]);
  CHECK(outcomes[1].end.cached_tokens == 68 && outcomes[1].end.drafted_tokens > 0);
  for (Outcome& outcome :
       run_all(runtime.engine, {tiny_request({1, 2, 3}, 2), tiny_request({2}, 3), tiny_request({3, 0}, 2)}))
    outcomes.push_back(std::move(outcome));
  return logits_of(outcomes);
}

inline bool same_bits(const Logits& a, const Logits& b) {
  const auto same = [](const std::vector<float>& x, const std::vector<float>& y) {
    return !x.empty() && std::isfinite(x[0]) && same_bits(x, y);
  };
  return !a.empty() && std::ranges::equal(a, b, same);
}

// Saves a prompt's KV under one placement, and goes on from it under each of the others.
inline void check_restored(const TinyModel& model, const Placement& saving, const std::vector<Placement>& restoring) {
  const SavedKv disk;
  const Request first = tiny_request(random_tokens(40, 4, 2), 1);
  Request second = tiny_request(first.prompt, 2);
  second.prompt.push_back(1);
  const auto start = [&](const Placement& placement) {
    std::unique_ptr<Runtime> runtime = start_placed(model, placement, 0.5F);
    DiskOptions options = disk.options();
    options.identity += runtime->model.arithmetic_id;
    runtime->engine.open_disk(options);
    return runtime;
  };
  const Logits cold = logits_of(run_all(start_placed(model, model.on_one_card(), 1)->engine, {second}));
  {
    const auto runtime = start(saving);
    run_all(runtime->engine, {first});
    runtime->engine.prepare_for_exit();
    save_all(runtime->engine);
  }
  for (const Placement& placement : restoring) {
    const std::vector<Outcome> outcomes = run_all(start(placement)->engine, {second});
    CHECK(outcomes[0].end.restored_tokens >= 39 && same_bits(logits_of(outcomes), cold));
  }
}

}  // namespace rekindle::test
