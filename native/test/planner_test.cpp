// Where the weights of real shapes go, on cards that are known only by their size.
#include "test/harness.h"
#include "test/random_traffic.h"
#include "test/real_shapes.h"

namespace rekindle::test {
namespace {

constexpr size_t kMiB = size_t{1} << 20, kGiB = size_t{1} << 30;

PlanReport plan_for(const std::string& name, const std::vector<size_t>& cards, size_t host, LoadOptions options = {}) {
  const HollowModel model = hollow_model(name);
  options.draft = model.draft, options.main_memory = host, options.spreads = true;
  return plan_model(cards, true, model.spec, options);
}

// As in "12 dense" or "37 of 256 in 40", for each card.
std::string spill_of(const PlanReport& plan) {
  std::string text;
  for (const CardReport& card : plan.cards) {
    text += text.empty() ? "" : "; ";
    if (card.staging_bytes == 0) text += std::to_string(card.layers) + " whole";
    if (card.spilled_dense_layers > 0) text += std::to_string(card.spilled_dense_layers) + " dense ";
    if (card.spilled_expert_layers > 0)
      text += std::to_string(card.cached_experts) + " of " + std::to_string(card.experts) + " in " +
              std::to_string(card.spilled_expert_layers);
  }
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

void check_sound(const std::string& name, const PlanReport& plan, const std::vector<size_t>& cards, size_t host) {
  const ModelShape shape = shape_named(name);
  CHECK(plan.context >= (shape.routing ? 32768 : 8192) && plan.cards.size() == cards.size());
  CHECK(plan.host_bytes == 0 || plan.host_bytes + 4 * kGiB <= host);
  int layers = 0;
  for (size_t index = 0; index < cards.size(); index++) {
    const CardReport& card = plan.cards[index];
    CHECK(card.bytes() + card.reserved_bytes <= cards[index]);
    // Nothing is spilled while a gibibyte lies idle.
    CHECK(card.staging_bytes == 0 || card.bytes() + card.reserved_bytes + kGiB > cards[index]);
    layers += card.layers;
  }
  CHECK(layers == shape.layers);
}

// On hosts of 32 and of 128 GiB.
constexpr std::string_view kUsualFits = R"(
muse-glimmer-30b on 1 x 8: [47 dense] [47 dense]
muse-glimmer-30b on 1 x 12: [29 dense] [29 dense]
muse-glimmer-30b on 1 x 16: [11 dense] [11 dense]
muse-glimmer-30b on 1 x 24: [52 whole] [52 whole]
muse-glimmer-30b on 2 x 24: [52 whole; 0 whole] [52 whole; 0 whole]
qwen3.5-27b on 1 x 8: [64 dense] [64 dense]
qwen3.5-27b on 1 x 12: [38 dense] [38 dense]
qwen3.5-27b on 1 x 16: [10 dense] [10 dense]
qwen3.5-27b on 1 x 24: [64 whole] [64 whole]
qwen3.5-27b on 2 x 24: [36 whole; 28 whole] [36 whole; 28 whole]
qwen3.5-35b on 1 x 8: [47 of 256 in 40] [47 of 256 in 40]
qwen3.5-35b on 1 x 12: [95 of 256 in 40] [95 of 256 in 40]
qwen3.5-35b on 1 x 16: [143 of 256 in 40] [143 of 256 in 40]
qwen3.5-35b on 1 x 24: [40 whole] [40 whole]
qwen3.5-35b on 2 x 24: [22 whole; 18 whole] [22 whole; 18 whole]
gemma4-26b on 1 x 8: [27 of 128 in 30] [27 of 128 in 30]
gemma4-26b on 1 x 12: [56 of 128 in 30] [56 of 128 in 30]
gemma4-26b on 1 x 16: [91 of 128 in 30] [91 of 128 in 30]
gemma4-26b on 1 x 24: [30 whole] [30 whole]
gemma4-26b on 2 x 24: [30 whole; 0 whole] [30 whole; 0 whole]
gpt-oss-120b on 1 x 8: [refused] [2 of 128 in 36]
gpt-oss-120b on 1 x 12: [refused] [10 of 128 in 36]
gpt-oss-120b on 1 x 16: [refused] [18 of 128 in 36]
gpt-oss-120b on 1 x 24: [refused] [35 of 128 in 36]
gpt-oss-120b on 2 x 24: [19 of 128 in 8; 13 of 128 in 8] [79 of 128 in 18; 76 of 128 in 18]
)";

}  // namespace

TEST(planner_fits_real_shapes_on_usual_cards) {
  std::string table = "\n";
  for (const std::string name : kLargeShapes) {
    for (std::vector<size_t> cards : kCardsInGib) {
      table += name + " on " + std::to_string(cards.size()) + " x " + std::to_string(cards[0]) + ":";
      for (size_t& bytes : cards) bytes *= kGiB;
      for (const size_t host : kHostsInGib) {
        const std::string error = error_of([&] {
          const PlanReport plan = plan_for(name, cards, host * kGiB);
          check_sound(name, plan, cards, host * kGiB);
          table += " [" + spill_of(plan) + "]";
        });
        if (!error.empty()) table += error.starts_with("the model does not fit") ? " [refused]" : " " + error;
      }
      table += "\n";
    }
  }
  if (table != kUsualFits) throw std::runtime_error("the table is now" + table);
}

TEST(planner_keeps_its_rules_on_any_cards) {
  int spilled = 0, refused = 0;
  for_each_seed(40, [&](Dice& dice) {
    const std::string name = kLargeShapes[dice.below(kLargeShapes.size())];
    std::vector<size_t> cards(1 + dice.below(3));
    for (size_t& bytes : cards) bytes = (2000 + dice.below(14000)) * kMiB;
    const size_t host = (8 + dice.below(90)) * kGiB;
    std::optional<PlanReport> plan;
    const std::string error = error_of([&] { plan = plan_for(name, cards, host); });
    CHECK(plan || error.starts_with("the model does not fit"));
    if (plan) check_sound(name, *plan, cards, host), spilled += plan->read_on_host > 0 ? 1 : 0;
    refused += plan ? 0 : 1;
  });
  CHECK(spilled > 5 && refused > 0);
}

TEST(planner_leaves_a_card_alone_if_the_whole_context_fits_without_it) {
  const PlanReport small = plan_for("gpt-oss-20b", {24 * kGiB, 24 * kGiB}, 32 * kGiB);
  CHECK(small.context == 131072 && small.cards[1].bytes() == 0 && small.host_bytes == 0);
  const PlanReport large = plan_for("qwen3-coder-30b", {24 * kGiB, 24 * kGiB}, 32 * kGiB);
  CHECK(large.context > 4 * plan_for("qwen3-coder-30b", {24 * kGiB}, 32 * kGiB).context && large.read_on_host == 0);
}

TEST(planner_gives_the_larger_card_more_layers_and_the_head) {
  const PlanReport plan = plan_for("muse-glimmer-30b", {16 * kGiB, 8 * kGiB}, 32 * kGiB);
  CHECK(plan.read_on_host == 0 && plan.cards[1].first_layer == 0 && plan.cards[0].layers > plan.cards[1].layers);
  // A card that cannot hold one layer is left out.
  CHECK(plan_for("muse-glimmer-30b", {16 * kGiB, 600 * kMiB}, 32 * kGiB).cards[1].layers == 0);
}

TEST(planner_keeps_layers_that_share_their_kv_on_one_card) {
  CHECK(plan_for("gemma4-e4b", {3 * kGiB, 3 * kGiB}, 32 * kGiB).cards[1].layers == 0);
}

TEST(planner_takes_a_later_card_alone_if_that_is_enough) {
  for (const char* name : {"gpt-oss-20b", "gemma4-e4b"})
    CHECK(plan_for(name, {2 * kGiB, 24 * kGiB}, 32 * kGiB).cards[0].layers == 0);
}

TEST(planner_counts_what_a_long_chunk_costs_in_windows) {
  CHECK(plan_for("gemma4-26b", {16 * kGiB}, 64 * kGiB, {.kv_bytes = kGiB}).context > 25000);
  CHECK(plan_for("gemma4-26b", {16 * kGiB}, 64 * kGiB, {.kv_bytes = kGiB, .max_context = 30000}).context == 30000);
}

TEST(planner_holds_layers_whole_when_the_host_is_short) {
  const CardReport roomy = plan_for("gpt-oss-120b", {24 * kGiB}, 128 * kGiB).cards[0];
  const CardReport tight = plan_for("gpt-oss-120b", {24 * kGiB}, 60 * kGiB).cards[0];
  CHECK(roomy.spilled_expert_layers == 36 && tight.spilled_expert_layers < 36);
  CHECK(tight.cached_experts < roomy.cached_experts);
}

TEST(planner_counts_what_a_token_reads) {
  const PlanReport whole = plan_for("gpt-oss-120b", {96 * kGiB}, 32 * kGiB);
  const PlanReport spilled = plan_for("gpt-oss-120b", {24 * kGiB}, 128 * kGiB);
  CHECK(whole.read_on_host == 0 && spilled.read_on_cards + spilled.read_on_host == whole.read_on_cards);
  // 4 experts in each of 36 layers, with 3 matrices of 2,880 rows, padded to 3,072 values of 4.25 bits.
  const size_t experts = size_t{4} * 36 * 3 * 2880 * 3072 / 32 * 17;
  CHECK(spilled.read_on_host == experts * (128 - spilled.cards[0].cached_experts) / 128);
}

TEST(planner_keeps_the_context_that_the_user_asks_for) {
  const PlanReport plan = plan_for("qwen3-coder-30b", {24 * kGiB}, 64 * kGiB, {.max_context = 131072});
  CHECK(plan.context == 131072 && plan.read_on_host > 0);
}

TEST(planner_refuses_with_both_needs_and_what_would_help) {
  const auto has = [](const std::string& text, const char* part) { return text.find(part) != std::string::npos; };
  const std::string host = error_of([] { plan_for("gpt-oss-120b", {16 * kGiB}, 32 * kGiB); });
  CHECK(has(host, " on the GPU and ") && has(host, "on the host, where 28.0 GiB can be pinned"));
  CHECK(has(host, "more free main memory, --kv-type q8_0 or a lower --max-context"));
  const std::string forbidden =
      error_of([] { plan_for("muse-glimmer-30b", {16 * kGiB}, 64 * kGiB, {.spills = false}); });
  CHECK(has(forbidden, "of KV for 8192 tokens") &&
        has(forbidden, "leaving out --no-spill, --kv-type q8_0, --device cpu"));
}

}  // namespace rekindle::test
