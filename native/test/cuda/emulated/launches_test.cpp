// What the back end launches on chips of real sizes.
#include <algorithm>
#include <set>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/matmul.h"
#include "device/cuda/open.h"
#include "test/cuda/emulated/dry_run.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

using emulator::Launch;

bool is(const Launch& launch, const char* name) { return launch.kernel.name.find(name) != std::string::npos; }

struct Turn {
  int rows;
  int depth;
};

// The fewest busy blocks in any launch of attention over a whole context, when these turns share a step.
size_t fewest_attention_blocks(Network& network, const std::vector<Turn>& turns) {
  const NetworkShape& shape = network.shape();
  const std::vector<PageId> table(pages_for(shape.limits.context), 0);
  Batch batch;
  for (const auto [rows, depth] : turns) {
    batch.segments.push_back({static_cast<int>(batch.tokens.size()), rows, depth,
                              std::vector<std::span<const PageId>>(shape.groups.size(), table)});
    for (int row = 0; row < rows; row++) {
      if (rows <= 32 || row + 1 == rows) batch.scored_rows.push_back(static_cast<int>(batch.tokens.size()));
      batch.tokens.push_back(0);
    }
  }
  std::vector<size_t> blocks;
  emulator::card().on_launch = [&](const Launch& launch) {
    if (is(launch, "attend_kernel") &&
        static_cast<const cuda::AttentionArgs*>(launch.args)->window > shape.limits.context)
      blocks.push_back(launch.busy_blocks);
  };
  // The second run may be a graph.
  for (int run = 0; run < 2; run++) network.forward(batch), network.logits(0);
  emulator::card().on_launch = nullptr;
  CHECK(!blocks.empty());
  return std::ranges::min(blocks);
}

}  // namespace

TEST(cuda_attention_fills_the_chip_for_drafts_and_short_turns_at_depth) {
  for (const char* name : kDescribedCards) {
    const DryCard card(name);
    const size_t chip = card->multiprocessors;
    auto runtime = load_dry("muse-glimmer-30b");
    Network& muse = *runtime->model.network;
    CHECK(fewest_attention_blocks(muse, {{16, 67000}, {16, 67000}}) >= chip);
    CHECK(fewest_attention_blocks(muse, std::vector(4, Turn{16, 34000})) >= chip);
    CHECK(fewest_attention_blocks(muse, {{100, 100000}}) >= chip);
    CHECK(fewest_attention_blocks(muse, {{32, 67000}}) >= chip);
    runtime.reset();
    CHECK(fewest_attention_blocks(*load_dry("llama-8b")->model.network, {{40, 100000}}) >= chip);
  }
}

// A dry run counts a grid's blocks. This counts those that find work.
TEST(cuda_attention_gives_work_to_every_multiprocessor) {
  const ChangedCard card;
  card->multiprocessors = 48;
  const auto device = open_test_device();
  const LoadedModel model =
      load_model(*device, random_model({1, 64, 64, 2, 1, 64, 100, 8192}, "Q8_0"), {.kv_bytes = size_t{8} << 20});
  CHECK(fewest_attention_blocks(*model.network, {{70, 4200}}) >= 48);
}

TEST(cuda_prompt_beside_streams_fills_whole_tiles) {
  const DryCard card("h100");
  const auto runtime = load_dry("llama-8b");
  std::vector<int> step_rows;
  card->on_launch = [&](const Launch& launch) {
    if (is(launch, "embed_kernel")) step_rows.push_back(0);
    if (is(launch, "Wide")) step_rows.back() = static_cast<const cuda::MatmulArgs*>(launch.args)->tokens;
  };
  const std::vector<Outcome> outcomes =
      run_all(runtime->engine, {{.prompt = {1, 2}, .max_tokens = 300}, {.prompt = {3, 4}, .max_tokens = 300}});
  for (int id = 0; id < 2; id++) runtime->engine.submit({.id = id, .prompt = outcomes[id].ids(), .max_tokens = 2000});
  for (int step = 0; step < 5; step++) runtime->engine.step();
  step_rows.clear();
  runtime->engine.submit({.id = 2, .prompt = random_tokens(9000, 1000, 1), .max_tokens = 1});
  for (int step = 0; step < 30; step++) runtime->engine.step();
  CHECK(step_rows.size() == 30 && std::ranges::count(step_rows, 256) == 30);
}

TEST(cuda_prompts_with_experts_take_long_chunks_and_the_wide_kernel) {
  const DryCard card("h100");
  for (const int chunk_tokens : {0, 8192}) {
    const auto runtime = load_dry("qwen3-coder-30b", {.chunk_tokens = chunk_tokens});
    CHECK(runtime->model.plan.chunk_tokens == (chunk_tokens > 0 ? chunk_tokens : 2048));
    int wide = 0, narrow = 0;
    card->on_launch = [&](const Launch& launch) {
      if (is(launch, "matmul_kernel") && static_cast<const cuda::MatmulArgs*>(launch.args)->slot_tiles != nullptr)
        (is(launch, "Wide") ? wide : narrow)++;
    };
    run_all(runtime->engine, {{.prompt = random_tokens(runtime->model.plan.chunk_tokens, 1000, 1), .max_tokens = 1}});
    CHECK(wide == 2 * 48 && narrow == 0);
    card->on_launch = nullptr;
  }
}

TEST(cuda_time_of_a_capture_is_not_taken_for_the_price_of_a_draft) {
  const auto seconds_with = [](double capture_seconds) {
    const DryCard card("h100");
    card->capture_seconds = capture_seconds;
    const DryReport report = converse(*load_dry("muse-glimmer-30b"), 12000);
    CHECK(report.accepted_tokens > 100);
    return report.seconds - capture_seconds * report.graphs_built;
  };
  CHECK(seconds_with(0.05) < 1.02 * seconds_with(0));
}

TEST(cuda_check_at_start_up_launches_every_kernel_on_a_large_chip) {
  const ChangedCard card;
  card->multiprocessors = 132;
  std::set<const emulator::KernelInfo*> launched;
  card->on_launch = [&](const Launch& launch) { launched.insert(&launch.kernel); };
  const OpenedDevice opened = open_device({.choice = "cuda"});
  // A model that spills is checked further as it loads.
  opened.device->prepare_for({.staging_bytes = 1, .spilled_types = {WeightType::Q8_0}});
  std::string missed;
  for (const emulator::KernelInfo& kernel : emulator::all_kernels()) {
    // Only the benchmark reads memory for its own sake.
    const bool serves =
        kernel.name.starts_with("rekindle::cuda::") && kernel.name.find("read_kernel") == std::string::npos;
    const bool needs_twin = kernel.name.find("collect_kernel") != std::string::npos;
    if (serves && (!needs_twin || cuda_has_twin(WeightType::Q8_0)) && !launched.contains(&kernel))
      missed += "\n" + kernel.name;
  }
  if (!missed.empty()) throw std::runtime_error("these kernels never ran:" + missed);
  CHECK(launched.size() > 30);
}

}  // namespace rekindle::test
