#include "test/cuda/emulated/dry_run.h"

#include <algorithm>

#include "device/cuda/kernels/sample.h"
#include "test/cuda/all_cards.h"
#include "test/real_shapes.h"

namespace rekindle::test {
namespace {

using emulator::card;

constexpr int kLongestReply = 400, kLongestResult = 6000;

// Runs the requests together, and returns the reply to the first.
std::vector<Token> run_turn(Engine& engine, std::vector<Request> requests, DryReport& report) {
  for (int id = 0; id < std::ssize(requests); id++) requests[id].id = id, engine.submit(requests[id]);
  for (int waits = card().waits; engine.step(); waits = card().waits)
    if (requests.size() <= 4) report.most_waits = std::max(report.most_waits, card().waits - waits);
  std::map<RequestId, Outcome> outcomes;
  collect(engine, outcomes);
  for (const auto& [id, outcome] : outcomes) {
    if (outcome.end.finish != Finish::kLength) throw std::runtime_error("a request failed: " + outcome.end.error);
    report.generated_tokens += static_cast<int>(outcome.tokens.size());
    report.drafted_tokens += outcome.end.drafted_tokens;
    report.accepted_tokens += outcome.end.accepted_tokens;
  }
  return outcomes.at(0).ids();
}

}  // namespace

DryCard::DryCard(const std::string& name) {
  card() = emulator::card_named(name);
  card().dry = true;
  card().dry_download = [draws = uint64_t{0}](std::span<std::byte> bytes) mutable {
    if (bytes.size() % sizeof(cuda::SampleResult) != 0) return;
    auto* results = reinterpret_cast<cuda::SampleResult*>(bytes.data());
    for (cuda::SampleResult& result : std::span(results, bytes.size() / sizeof *results)) {
      const uint64_t draw = mix_bits(++draws);
      result.chosen.token = draw % 4 == 0 ? static_cast<Token>(draw / 4 % 100) : 0;
    }
  };
}

std::unique_ptr<Runtime> load_dry(const std::string& name, LoadOptions options) {
  const HollowModel model = hollow_model(name);
  options.draft = model.draft;
  // The checks at start-up would fail, since nothing is computed, and no rate means anything.
  return std::make_unique<Runtime>(open_all_cards({.fetched_share = 0.4F}), model.spec,
                                   RuntimeOptions{.load = std::move(options),
                                                  .engine = {.token_count = vocabulary_of(model.spec),
                                                             .drafts = {.now = [] { return card().seconds; }}}});
}

DryReport converse(Runtime& runtime, int most_depth) {
  const NetworkShape& shape = runtime.model.network->shape();
  const emulator::Card before = card();
  DryReport report{.loaded_bytes = card().peak_bytes = emulator::used_bytes()};
  uint64_t draws = 0;
  const auto up_to = [&](int most) { return 1 + static_cast<int>(mix_bits(++draws) % most); };
  const auto text = [&](int length) { return random_tokens(length, shape.vocabulary, ++draws); };

  std::vector<Token> history = text(500);
  for (int turn = 0; std::ssize(history) + kLongestReply < std::min(most_depth, shape.limits.context); turn++) {
    std::vector<Request> requests{{.prompt = history, .max_tokens = up_to(kLongestReply)}};
    // A penalty on every token of the history makes the largest sampling request.
    if (turn % 8 == 7) requests[0].sampling.repetition_penalty = 1.1F, requests[0].max_tokens = 8;
    for (int side = 0; side < (turn == 4 ? 40 : turn % 3); side++)
      requests.push_back({.prompt = text(up_to(700)), .max_tokens = up_to(60)});
    const std::vector<Token> reply = run_turn(runtime.engine, std::move(requests), report);
    history.insert(history.end(), reply.begin(), reply.end());
    report.depth = static_cast<int>(history.size());
    for (const Token token : text(up_to(turn % 2 == 0 ? kLongestResult : 150))) history.push_back(token);
  }
  report.peak_bytes = card().peak_bytes;
  report.allocations = card().allocations - before.allocations;
  report.graphs_built = card().graphs_built - before.graphs_built;
  report.graphs_refused = card().graphs_refused - before.graphs_refused;
  report.steps = runtime.engine.stats().steps;
  report.seconds = card().seconds - before.seconds;
  return report;
}

}  // namespace rekindle::test
