// The memory plan and the graphs, on described cards.
#include <cmath>

#include "device/cuda/profile.h"
#include "device/weights/random_weights.h"
#include "test/cuda/emulated/dry_run.h"
#include "test/cuda/steps.h"
#include "test/saved_kv.h"

namespace rekindle::test {
namespace {

constexpr size_t kMiB = size_t{1} << 20, kGiB = size_t{1} << 30;

int context_of(const Runtime& runtime) { return runtime.model.network->shape().limits.context; }

void check_within_plan(Runtime& runtime) {
  const DryReport report = converse(runtime, 131072);
  CHECK(report.depth > std::min(context_of(runtime), 131072) - 7000 && report.accepted_tokens > 100);
  CHECK(report.allocations == 0);
  CHECK(report.graphs_built > 8 && report.graphs_refused == 0);
  // One wait for the sampled tokens, and one for a draft's.
  CHECK(report.most_waits == (runtime.drafter ? 2 : 1));
  CHECK(is_as_planned(report.loaded_bytes, runtime.model.plan.cards[0]));
  CHECK(report.peak_bytes <= report.loaded_bytes + cuda::kGraphBytes);
}

void check_on_every_card(const std::string& shape) {
  for (const char* name : kDescribedCards) {
    const DryCard card(name);
    check_within_plan(*load_dry(shape));
  }
}

}  // namespace

TEST(cuda_dry_run_of_muse_glimmer_stays_within_its_plan) { check_on_every_card("muse-glimmer-30b"); }
TEST(cuda_dry_run_of_qwen3_coder_stays_within_its_plan) { check_on_every_card("qwen3-coder-30b"); }
TEST(cuda_dry_run_of_gpt_oss_stays_within_its_plan) { check_on_every_card("gpt-oss-20b"); }

TEST(cuda_dry_run_of_a_hybrid_stays_within_its_plan) {
  const DryCard card("rtx-3090");
  const auto runtime = load_dry("qwen3.5-27b");
  const DryReport report = converse(*runtime, 131072);
  CHECK(context_of(*runtime) > 65536 && report.depth > context_of(*runtime) - 7000 && report.accepted_tokens > 100);
  CHECK(report.allocations == 0 && report.graphs_built > 8 && report.graphs_refused == 0);
  CHECK(is_as_planned(report.loaded_bytes, runtime->model.plan.cards[0]));
}

TEST(cuda_largest_kv_memory_that_is_accepted_also_runs) {
  for (const char* shape : {"muse-glimmer-30b", "qwen3-coder-30b", "gpt-oss-20b"}) {
    const DryCard card("rtx-3090");
    std::unique_ptr<Runtime> runtime;
    for (size_t bytes = 12 * kGiB; !runtime; bytes -= 64 * kMiB) {
      const std::string error = error_of([&] { runtime = load_dry(shape, {.kv_bytes = bytes, .spills = false}); });
      CHECK(error.empty() || error.starts_with("the model does not fit"));
    }
    check_within_plan(*runtime);
    CHECK(emulator::unused_bytes() < kGiB);
  }
}

TEST(cuda_unified_memory_counts_the_page_cache_as_free) {
  const DryCard card("dgx-spark");
  CHECK(context_of(*load_dry("qwen3-coder-30b")) == 262144);
}

TEST(cuda_unified_memory_does_not_count_the_weights_twice) {
  const DryCard card("dgx-spark");
  card->page_cache_bytes = 0;
  CHECK(context_of(*load_dry("gpt-oss-120b")) == 131072);
}

TEST(cuda_unified_memory_leaves_half_to_other_programs) {
  const DryCard card("dgx-spark");
  card->page_cache_bytes = 0;
  const auto runtime = load_dry("llama-8b");
  CHECK(context_of(*runtime) == 131072 && runtime->model.plan.kv_bytes <= emulator::unused_bytes());
}

TEST(cuda_unified_memory_drops_the_pages_of_a_file_once_it_is_uploaded) {
  for (const bool integrated : {false, true}) {
    const ChangedCard card;
    card->integrated = integrated;
    MatrixSource source = random_matrix(WeightType::Q8_0, 16, 32, 1, 1);
    bool dropped = false;
    source.drop_cache = [&] { dropped = true; };
    open_test_device()->load_matrix(source);
    CHECK(dropped == integrated);
  }
}

TEST(cuda_evicted_pages_leave_through_pinned_memory_while_the_step_runs) {
  const ChangedCard card;
  const Value spec = random_model({1, 64, 64, 1, 1, 64, 100, 192}, "Q8_0");
  const SavedKv disk;
  const auto start = [&] {
    auto runtime = std::make_unique<Runtime>(
        OpenedDevice{open_test_device()}, spec,
        RuntimeOptions{.load = {.kv_bytes = 7 * KvShape{1, 1, 64}.page_bytes()}, .engine = {.token_count = 100}});
    runtime->engine.open_disk(disk.options());
    return runtime;
  };
  const auto scores = [](Engine& engine, uint64_t seed) {
    return run_all(engine, {{.prompt = random_tokens(170, 100, seed), .max_tokens = 1, .top_logprobs = 5}})[0];
  };
  const auto first = start();
  const Outcome cold = scores(first->engine, 1);
  card->waits = card->queued_kernels = 0, card->downloaded_bytes = card->pageable_downloaded_bytes = 0;
  // Nothing runs on the emulator until the host waits.
  int queued_at_first_wait = 0;
  card->on_launch = [&](const emulator::Launch& /*launch*/) {
    if (queued_at_first_wait == 0) queued_at_first_wait = card->queued_kernels;
  };
  scores(first->engine, 2);
  card->on_launch = nullptr;
  CHECK(card->waits == 1 && card->pageable_downloaded_bytes == 0);
  CHECK(card->downloaded_bytes > 5 * KvShape{1, 1, 64}.page_bytes());
  // Only the sampler's kernel comes later.
  CHECK(queued_at_first_wait == card->queued_kernels - 1);

  save_all(first->engine);
  const Outcome restored = scores(start()->engine, 1);
  CHECK(restored.end.restored_tokens == 169);
  CHECK(restored.tokens.at(0).sample.chosen.logprob == cold.tokens.at(0).sample.chosen.logprob);
}

TEST(cuda_saves_all_that_a_long_chunk_evicts) {
  const DryCard card("rtx-5090");
  const SavedKv disk;
  const auto runtime = load_dry("qwen3-coder-30b", {.kv_bytes = 200 * kMiB});
  runtime->engine.open_disk(disk.options());
  for (const uint64_t seed : {1, 2})
    run_all(runtime->engine, {{.prompt = random_tokens(2040, 1000, seed), .max_tokens = 1}});
  CHECK(card->downloaded_bytes > 180 * kMiB && disk_stats(runtime->engine).skipped_pages == 0);
}

TEST(cuda_more_shapes_than_graphs_do_not_make_every_step_a_capture) {
  const DryCard card("rtx-3090");
  const auto runtime = load_dry("qwen3-coder-30b");
  Network& network = *runtime->model.network;
  const std::vector<PageId> table(pages_for(30000), 0);
  // Twenty depths in turn, where eight graphs fit.
  for (int step = 0; step < 1000; step++) {
    const int depth = static_cast<int>(1000 * std::pow(1.19, step % 20));
    network.forward({{0}, {{0, 1, depth, {table}}}, {0}});
  }
  CHECK(card->graphs_built < 50 && card->graphs_replayed > 200);
}

TEST(cuda_weights_lose_no_memory_to_rounding) {
  const DryCard card("rtx-3090");
  const auto runtime = load_dry("muse-glimmer-30b", {.max_context = 512});
  // The rest is activations and scratch space. A page of 2 MiB for each matrix would waste 390 MiB.
  CHECK(emulator::used_bytes() - runtime->model.weight_bytes - runtime->model.plan.kv_bytes < 900 * kMiB);
}

TEST(cuda_graph_that_cannot_be_made_costs_only_speed) {
  const auto logits_with = [](cudaError_t error) {
    const ChangedCard card;
    card->graph_error = error, card->graphs_refused = 0;
    Stepper stepper(true);
    Logits logits;
    for (int step = 0; step < 12; step++) stepper.score({1, step % 2}, logits);
    // It does not try again in every step.
    CHECK(card->graphs_refused == (error == cudaSuccess ? 0 : 1));
    return logits[0];
  };
  const std::vector<float> expected = logits_with(cudaSuccess);
  CHECK(same_bits(logits_with(cudaErrorMemoryAllocation), expected));
  CHECK(same_bits(logits_with(cudaErrorInvalidValue), expected));
}

TEST(cuda_graphs_come_back_when_another_program_frees_the_memory) {
  const DryCard card("rtx-3090");
  const auto runtime = load_dry("llama-8b");
  const auto replays_in_a_reply = [&](int tokens) {
    card->graphs_replayed = 0;
    run_all(runtime->engine, {{.prompt = {1, 2, 3}, .max_tokens = tokens, .speculate = false}});
    return card->graphs_replayed;
  };
  const size_t taken = std::exchange(card->taken_bytes, card->memory_bytes);
  CHECK(replays_in_a_reply(200) == 0 && card->graphs_refused < 4);
  const std::vector<Event> events = runtime->take_events();
  CHECK(events.size() == 1 && std::get<WarningEvent>(events[0]).warning.ends_with("building a graph: out of memory"));
  card->taken_bytes = taken;
  CHECK(replays_in_a_reply(1000) > 500);
}

}  // namespace rekindle::test
