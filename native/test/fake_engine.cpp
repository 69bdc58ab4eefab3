#include "test/fake_engine.h"

#include <algorithm>

#include "model/kv_plan.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

FakeModel model_of(const FakeSetup& setup) {
  std::vector<FakeLayer> layers{{0, 0}};
  for (const int window : setup.windows) layers.push_back({window, static_cast<int>(layers.size())});
  FakeModel model(layers);
  model.is_hybrid = setup.snapshots > 0;
  return model;
}

// The real plan sizes the groups, so that the least budget that it accepts is under test too.
NetworkShape shape_of(const FakeSetup& setup) {
  std::vector<KvLayerSpec> layers;
  for (const FakeLayer& layer : model_of(setup).layers) layers.push_back({layer.window, 1, 16});
  const int rows = setup.chunk + setup.sequences;
  const KvPlan plan(layers, rows);
  std::vector<PageGroup> groups = plan.divide(plan.least_bytes(setup.context), setup.context);
  for (PageGroup& group : groups) group.pages += setup.spare_pages;
  return {{rows, setup.sequences, setup.sequences, setup.context, static_cast<int>(groups.size())},
          groups,
          kFakeVocabulary,
          {setup.snapshots > 0 ? setup.sequences : 0, setup.snapshots}};
}

FakeModel draft_model_of(const FakeSetup& setup) {
  std::vector<FakeLayer> layers = model_of(setup).layers;
  for (FakeLayer& layer : layers) layer.group = 0;
  return FakeModel(layers, setup.drafter == FakeDrafter::kSimilar ? 1 : 0);
}

EngineOptions options_of(const FakeSetup& setup, const double& seconds) {
  return {.token_count = kFakeVocabulary,
          .chunks = {setup.chunk, std::min(setup.chunk, 24), setup.tile_rows, setup.streams_alone},
          .max_sessions = setup.max_sessions,
          .warm_resume = setup.warm_resume,
          .mask_wait = {},
          .drafts = {setup.drafter != FakeDrafter::kNone, setup.draft_length, [&seconds] { return seconds; }}};
}

// Counts anew for each token, where the engine keeps a running list.
std::vector<LogitAdjustment> adjustments_for(const Request& request, const std::vector<Token>& reply) {
  const SamplingSettings& settings = request.sampling;
  std::vector<LogitAdjustment> adjustments;
  std::vector<Token> recent = request.prompt;
  recent.insert(recent.end(), reply.begin(), reply.end());
  if (settings.repetition_window > 0 && settings.repetition_window < std::ssize(recent))
    recent.erase(recent.begin(), recent.end() - settings.repetition_window);
  for (Token token = 0; token < kFakeVocabulary; token++) {
    const auto uses = static_cast<float>(std::ranges::count(reply, token));
    float bias = -uses * settings.frequency_penalty - (uses > 0 ? settings.presence_penalty : 0);
    for (const auto& [biased, amount] : settings.logit_bias) bias += biased == token ? amount : 0;
    const bool seen = std::ranges::count(recent, token) > 0;
    adjustments.push_back({token, seen ? settings.repetition_penalty : 1, bias});
  }
  return adjustments;
}

}  // namespace

std::vector<uint32_t> fake_mask(std::span<const Token> reply) {
  const uint64_t bits = noise_key(reply.empty() ? 0 : reply.back(), static_cast<int>(reply.size()));
  return {static_cast<uint32_t>(bits | bits >> 21 | bits >> 40 | 2)};
}

FakeEngine::FakeEngine(const FakeSetup& setup)
    : network(model_of(setup), shape_of(setup)),
      draft_network(draft_model_of(setup), shape_of(setup)),
      drafter(draft_network, kFakeVocabulary),
      engine(network, options_of(setup, seconds), setup.drafter > FakeDrafter::kSuffix ? &drafter : nullptr),
      warm_resume_(setup.warm_resume) {
  const auto timed = [this, machine = setup.machine](double scale) {
    return [this, machine, scale, steps = 0](int rows) mutable {
      const uint64_t bits = mix_bits(++steps);
      const double noise = bits % 50 == 0 ? 2 : 0.95 + 0.001 * static_cast<double>(bits % 101);
      seconds += scale * noise * (1 + machine.row_cost * std::max(0, rows - machine.free_rows));
    };
  };
  draft_network.contrary = setup.drafter == FakeDrafter::kWrong;
  network.on_forward = timed(1);
  draft_network.on_forward = timed(setup.machine.draft_cost);
}

RequestId FakeEngine::submit(Request request) {
  request.id = std::ssize(requests);
  request.return_logits = true;
  engine.validate(request);
  engine.submit(requests.emplace_back(std::move(request)));
  return requests.back().id;
}

void FakeEngine::take_events() {
  for (MaskEvent& event : collect(engine, outcomes)) unanswered.push_back(std::move(event));
  if (masks_in_time) answer_masks();
}

bool FakeEngine::step() {
  take_events();
  const bool ran = engine.step([this] { take_events(); });
  take_events();
  return ran;
}

void FakeEngine::answer_masks() {
  for (const MaskEvent& event : std::exchange(unanswered, {})) {
    std::vector<Token>& reply = grammar_replies_[event.id];
    reply.insert(reply.end(), event.accepted.begin(), event.accepted.end());
    std::vector<Token> drafted = reply;
    std::vector<Mask> masks{fake_mask(drafted)};
    for (const Token draft_token : event.draft_tokens) {
      if ((masks.back()[0] >> draft_token & 1) == 0) break;
      drafted.push_back(draft_token);
      masks.push_back(fake_mask(drafted));
    }
    engine.provide_masks(event.id, masks);
  }
}

void FakeEngine::finish_all() {
  for (int steps = 0; answer_masks(), step(); steps++) CHECK(steps < 100000);
  check_idle();
}

const Outcome& FakeEngine::run(Request request) {
  const RequestId id = submit(std::move(request));
  finish_all();
  check_outcome(id);
  return outcomes.at(id);
}

bool FakeEngine::has_ended(RequestId id) const {
  return outcomes.contains(id) && outcomes.at(id).end.finish != Finish::kFailed;
}

void FakeEngine::check_outcome(RequestId id) const {
  CHECK(has_ended(id));
  const Request& request = requests[id];
  const Outcome& outcome = outcomes.at(id);
  const bool cancelled = outcome.end.finish == Finish::kCancelled;
  FakeModel::Reader reader(network.model);
  size_t next = 0;
  const auto expect = [&](Token token, const std::vector<float>& logits) {
    if (cancelled && next == outcome.tokens.size()) return;
    CHECK(next < outcome.tokens.size());
    CHECK(outcome.tokens[next].logits == logits && outcome.tokens[next].sample.chosen.token == token);
    next++;
  };
  std::vector<float> logits;
  for (const Token token : request.prompt) {
    if (request.score_prompt && !logits.empty()) expect(token, logits);
    logits = reader.read(token);
  }
  const int prompt = static_cast<int>(request.prompt.size());
  const SamplingSettings& settings = request.sampling;
  std::vector<Token> reply;
  Token stop = -1;
  while (std::ssize(reply) < std::min(request.max_tokens, network.shape().limits.context - prompt)) {
    const std::vector<uint32_t> mask = request.constrained ? fake_mask(reply) : std::vector<uint32_t>();
    const Token token = HostSampler()
                            .sample(logits, {kFakeVocabulary, settings.temperature, settings.top_k, settings.top_p,
                                             settings.min_p, settings.seed, prompt + static_cast<int>(reply.size()) - 1,
                                             adjustments_for(request, reply), mask})
                            .chosen.token;
    if (std::ranges::count(request.stop_tokens, token) > 0) {
      stop = token;
      break;
    }
    expect(token, logits);
    reply.push_back(token);
    logits = reader.read(token);
  }
  CHECK(next == outcome.tokens.size());
  if (cancelled) return;
  CHECK(outcome.end.stop_token == stop && outcome.end.finish == (stop < 0 ? Finish::kLength : Finish::kStop));
}

void FakeEngine::check_idle() const {
  const EngineStats stats = engine.stats();
  CHECK(stats.waiting == 0 && stats.running == 0);
  CHECK(stats.free_pages + stats.cached_pages == stats.total_pages && stats.held_pages == 0);
  const auto [kept, free, running_states] = stats.snapshots;
  CHECK(running_states == 0 && kept + free == (warm_resume_ ? network.shape().states.snapshots : 0));
}

}  // namespace rekindle::test
