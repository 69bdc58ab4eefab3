// Several cards, and what spilled weights ask of the runtime.
#include "test/cuda/emulated/dry_run.h"
#include "test/cuda/placed.h"
#include "test/real_shapes.h"

namespace rekindle::test {
namespace {

constexpr size_t kGiB = size_t{1} << 30;

// The layers before the cut go to `first`, and the others to card 0 or 1, whichever is left.
Placement split(Placement placement, int cut, int first = 0) {
  for (int layer = 0; layer < std::ssize(placement.layers); layer++)
    placement.layers[layer].card = layer < cut ? first : 1 - first;
  placement.embedding_on_host = true;
  return placement;
}

void check_two_cards(const TinyModel& model) {
  const ChangedCard card;
  card->count = 2;
  const Logits resident = converse_briefly(*start_placed(model, model.on_one_card(), 1));
  const Placement whole = split(model.on_one_card(), 1), spilled = split(model.spilled(2), model.shape.layers - 1, 1);
  for (const bool graphs : {true, false}) {
    CHECK(same_bits(converse_briefly(*start_placed(model, whole, 1, graphs)), resident));
    for (const float share : {1.F, 0.4F})
      CHECK(same_bits(converse_briefly(*start_placed(model, spilled, share, graphs)), resident));
  }
  check_restored(model, whole, {model.on_one_card(), spilled});
}

// Steps of one token, once their graphs exist.
void decode(Runtime& runtime, int steps, const std::function<void()>& before) {
  runtime.engine.submit({.prompt = {1, 2, 3}, .max_tokens = steps + 3, .speculate = false});
  for (int step = 0; step < 3; step++) CHECK(runtime.engine.step());
  before();
  for (int step = 0; step < steps; step++) CHECK(runtime.engine.step());
  runtime.take_events();
}

void check_dry_runs(const std::string& name) {
  int runs = 0;
  for (const std::vector<size_t>& cards : kCardsInGib) {
    for (const size_t host : kHostsInGib) {
      const DryCard card("rtx-3090");
      card->count = static_cast<int>(cards.size()), card->memory_bytes = cards[0] * kGiB, card->taken_bytes = 0;
      // The plan comes from the sizes alone, as that of `rekindle fit` does.
      const HollowModel model = hollow_model(name);
      std::optional<PlanReport> plan;
      const std::string refusal = error_of([&] {
        plan = plan_model(std::vector(cards.size(), card->memory_bytes), true, model.spec,
                          {.draft = model.draft, .spreads = true, .main_memory = host * kGiB});
      });
      std::unique_ptr<Runtime> runtime;
      const std::string error =
          error_of([&] { runtime = load_dry(name, {.spreads = true, .main_memory = host * kGiB}); });
      CHECK(plan ? error.empty() : error.starts_with("the model does not fit") && emulator::pinned_bytes() == 0);
      CHECK(plan || refusal.starts_with("the model does not fit"));
      if (!plan) continue;
      runs++;
      for (int index = 0; index < card->count; index++) {
        const CardReport& own = plan->cards[index];
        CHECK(own.layers == 0 ? emulator::used_bytes(index) == 0 : is_as_planned(emulator::used_bytes(index), own));
      }
      CHECK(emulator::pinned_bytes() >= plan->host_bytes && emulator::pinned_bytes() < (host - 2) * kGiB);

      decode(*runtime, 4, [&] { card->replays_on = {}, card->graphs_built = card->waits = 0; });
      for (int index = 0; index < card->count; index++)
        CHECK(card->replays_on[index] == (plan->cards[index].layers > 0 ? 4 : 0));
      CHECK(card->graphs_built == 0 && card->waits == 4);
      const DryReport report = converse(*runtime, 7000);
      CHECK(report.allocations == 0 && report.graphs_refused == 0);
    }
  }
  CHECK(runs >= 5);
}

}  // namespace

TEST(cuda_split_dense_model_keeps_its_bits) { check_two_cards(tiny_dense()); }
TEST(cuda_split_gpt_oss_keeps_its_bits) { check_two_cards(tiny_gpt_oss()); }
TEST(cuda_split_hybrid_keeps_its_bits) { check_two_cards(tiny_hybrid()); }
TEST(cuda_split_gemma_keeps_its_bits) { check_two_cards(tiny_gemma()); }

TEST(cuda_split_over_three_cards_keeps_shared_kv_on_the_last) {
  const ChangedCard card;
  card->count = 3;
  TinyModel model = tiny_gemma();
  model.shape.layers = 6, model.shape.routing.reset(), model.shape.global->shared_layers = 2;
  model.spec = random_model(model.shape, "Q8_0");
  CHECK(Decoder(Field(model.spec, "model")).last_cut() == 2);
  const Placement three{{{2}, {0}, {1}, {1}, {1}, {1}}, true};
  CHECK(same_bits(converse_briefly(*start_placed(model, three, 1)),
                  converse_briefly(*start_placed(model, model.on_one_card(), 1))));
}

TEST(cuda_split_over_unlike_cards_has_saved_kv_of_its_own) {
  const ChangedCard card;
  card->count = 2;
  const TinyModel model = tiny_hybrid();
  const auto id_of = [&](const Placement& placement) { return start_placed(model, placement, 1)->model.arithmetic_id; };
  const std::string one = id_of(model.on_one_card());
  CHECK(one == open_cuda_device({})->arithmetic_id() && id_of(split(model.on_one_card(), 1)) == one);
  card->other_names[1] = "Another GPU";
  const std::set ids{one, id_of(split(model.on_one_card(), 1)), id_of(split(model.on_one_card(), 2))};
  CHECK(ids.size() == 3);
}

TEST(cuda_operation_on_the_memory_of_another_card_is_an_error) {
  const ChangedCard card;
  card->count = 2;
  const OpenedDevice opened = open_all_cards({});
  const auto here = opened.device->make_floats(1, 32), there = opened.further[0]->make_floats(1, 32);
  CHECK(error_of([&] { here->copy_rows(0, *there, 0, 1); }).ends_with("mixes the memory of two cards"));
}

TEST(cuda_opens_only_the_cards_that_a_model_needs) {
  const DryCard card("rtx-3090");
  card->count = 3, card->other_memory_bytes[1] = 12 * kGiB;
  const auto plan_for = [&](const char* name, std::vector<size_t> sizes, size_t opened_cards) {
    const bool spreads = sizes.size() > 1;
    OpenedDevice opened = open_device({.choice = "cuda", .gpu_bytes = std::move(sizes), .only_plans = true});
    const PlanReport plan = plan_model(opened, hollow_model(name).spec, {.spreads = spreads, .main_memory = 64 * kGiB});
    CHECK(opened.all().size() == opened_cards);
    return plan;
  };
  CHECK(plan_for("qwen3-coder-30b", {}, 1).context < 65536);
  CHECK(plan_for("qwen3-coder-30b", std::vector(3, 24 * kGiB), 3).context == 262144);
  CHECK(plan_for("gpt-oss-120b", {}, 3).read_on_host > 0);
  const PlanReport capped = plan_for("qwen3-coder-30b", {8 * kGiB, 100 * kGiB}, 2);
  CHECK(capped.cards[0].bytes() < 8 * kGiB && capped.cards[1].bytes() < 12 * kGiB && capped.read_on_host > 0);
  CHECK(error_of([&] { plan_for("gpt-oss-20b", std::vector(4, kGiB), 4); }) ==
        "--gpu-memory gives 4 sizes, one for each card, and the driver finds 3");
}

TEST(cuda_spilled_step_downloads_no_more_and_reads_what_it_counts) {
  const ChangedCard card;
  const TinyModel model = tiny_gemma();
  const auto downloads_of = [&](Runtime& runtime) {
    Traffic before;
    decode(runtime, 5, [&] {
      card->downloaded_bytes = card->bus_read_bytes = 0, card->waits = card->graphs_built = 0;
      before = runtime.stats().traffic.value_or(Traffic{});
    });
    CHECK(card->waits == 5 && card->graphs_built == 0);
    CHECK(card->bus_read_bytes == runtime.stats().traffic.value_or(Traffic{}).fetched_bytes - before.fetched_bytes);
    return card->downloaded_bytes;
  };
  const size_t resident = downloads_of(*start_placed(model, model.on_one_card(), 1));
  CHECK(downloads_of(*start_placed(model, model.spilled(1), 0.5F)) == resident && card->bus_read_bytes > 0);
}

TEST(cuda_failure_to_pin_names_the_bytes) {
  const DryCard card("rtx-3090");
  card->pinnable_bytes = 8 * kGiB;
  const std::string error = error_of([] { load_dry("gpt-oss-120b", {.main_memory = 128 * kGiB}); });
  CHECK(error.starts_with("cannot pin 601620480 bytes (573.8 MiB) of host memory beyond 7."));
  CHECK(emulator::pinned_bytes() == 0 && emulator::used_bytes() == 0);
}

TEST(cuda_twin_that_differs_from_the_card_is_turned_off) {
  if (!cuda_has_twin(WeightType::Q8_0)) skip("this CPU has no twin");
  const TinyModel model = tiny_gemma();
  for (const int error : {0, 1}) {
    const ChangedCard card;
    card->product_error = error, card->host_calls = 0;
    const auto device = open_cuda_device({});
    load_model(*device, model.spec, {.kv_bytes = 1 << 20, .main_memory = 8 * kGiB, .placement = model.spilled(1)});
    const std::vector<std::string> warnings = device->take_warnings();
    CHECK(card->host_calls > 0 && std::ssize(warnings) == error);
    CHECK(error == 0 || warnings[0].starts_with("spilled weights run more slowly, without the CPU's help"));
  }
}

TEST(cuda_dry_runs_of_a_fitted_muse_glimmer) { check_dry_runs("muse-glimmer-30b"); }
TEST(cuda_dry_runs_of_a_fitted_qwen3_5_27b) { check_dry_runs("qwen3.5-27b"); }
TEST(cuda_dry_runs_of_a_fitted_qwen3_5_35b) { check_dry_runs("qwen3.5-35b"); }
TEST(cuda_dry_runs_of_a_fitted_gemma) { check_dry_runs("gemma4-26b"); }
TEST(cuda_dry_runs_of_a_fitted_gpt_oss) { check_dry_runs("gpt-oss-120b"); }

}  // namespace rekindle::test
