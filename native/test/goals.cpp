#include "test/goals.h"

#include <algorithm>

#include "engine/draft/block_drafter.h"

namespace rekindle::test {
namespace {

constexpr int kBlockLength = 16;
// The first decode step of a shape records its graph.
constexpr int kWarmUpSteps = 2;

// Reads a prompt's first chunk and its last. Those between get copies of a page that was really written, so a deep
// context takes no time to make, and attention still reads real numbers from as many different pages.
class Shortcut final : public Network {
 public:
  explicit Shortcut(Network& network) : network_(network) {}

  [[nodiscard]] const NetworkShape& shape() const override { return network_.shape(); }
  void commit(const Segment& kept) override { network_.commit(kept); }
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override { return network_.sample(requests); }
  std::vector<float> logits(int row) override { return network_.logits(row); }
  void copy_page(int group, PageId from, PageId to) override { network_.copy_page(group, from, to); }
  [[nodiscard]] size_t page_bytes(int group) const override { return network_.page_bytes(group); }
  void read_page(int group, PageId page, std::byte* out) override { network_.read_page(group, page, out); }
  void finish_page_reads() override { network_.finish_page_reads(); }
  void write_page(int group, PageId page, const std::byte* bytes) override { network_.write_page(group, page, bytes); }

  void forward(const Batch& batch) override {
    const Segment& segment = batch.segments.front();
    if (segment.position < kPageTokens || !batch.scored_rows.empty()) return network_.forward(batch);
    for (int group = 0; group < std::ssize(segment.page_tables); group++) {
      const std::span<const PageId> table = segment.page_tables[group];
      for (int index = segment.position / kPageTokens; index < pages_for(segment.position + segment.rows); index++)
        copy_page(group, table[index - 1], table[index]);
    }
  }

 private:
  Network& network_;
};

// One model on the device, with room for one request that decodes from `depth`.
class Trial {
 public:
  Trial(Device& device, const Value& spec, int depth, int steps, const LoadOptions& options = {})
      : steps_(steps),
        model_(load(device, spec, depth + most_tokens() + kBlockLength, options)),
        network_(*model_.network) {
    if (model_.draft) drafter_.emplace(static_cast<Dflash&>(*model_.draft), vocabulary_of(spec));
  }

  double step_ms(int depth) {
    const int vocabulary = network_.shape().vocabulary, draft_tokens = drafter_ ? kBlockLength - 1 : 0;
    Engine engine(network_,
                  {.token_count = vocabulary,
                   .chunks = {model_.plan.chunk_tokens, model_.plan.chunk_tokens},
                   .drafts = {.enabled = draft_tokens > 0, .fixed_length = draft_tokens}},
                  drafter_ ? &*drafter_ : nullptr);
    engine.submit({.prompt = random_tokens(depth, vocabulary, 1),
                   .max_tokens = most_tokens(),
                   .sampling = {.temperature = 1, .top_p = 0.95F, .top_k = 64, .seed = 1}});
    std::map<RequestId, Outcome> outcomes;
    while (outcomes.empty()) time_step(engine), collect(engine, outcomes);
    std::vector<double> times(kWarmUpSteps + steps_);
    for (double& time : times) time = time_step(engine);
    engine.cancel(0);
    collect(engine, outcomes);
    const FinishEvent& end = outcomes[0].end;
    if (end.finish != Finish::kCancelled || end.drafted_tokens != draft_tokens * std::ssize(times))
      throw std::runtime_error("the timed steps did not do all their work " + end.error);
    return median({times.begin() + kWarmUpSteps, times.end()});
  }

 private:
  static LoadedModel load(Device& device, const Value& spec, int context, LoadOptions options) {
    options.max_context = context;
    return load_model(device, spec, options);
  }
  [[nodiscard]] int most_tokens() const { return (kWarmUpSteps + steps_ + 1) * kBlockLength; }

  int steps_;
  LoadedModel model_;
  Shortcut network_;
  std::optional<BlockDrafter> drafter_;
};

size_t tensor_bytes(const Value& value) {
  size_t bytes = value.get_if<MatrixSource>() != nullptr ? value.get_if<MatrixSource>()->bytes() : 0;
  if (const auto* items = value.get_if<Value::List>()) {
    for (const Value& item : *items) bytes += tensor_bytes(item);
  } else if (const auto* members = value.get_if<Value::Object>()) {
    for (const Value::Member& member : *members) bytes += tensor_bytes(member.value);
  }
  return bytes;
}

}  // namespace

double time_step(Engine& engine) {
  const Clock::time_point start = Clock::now();
  if (!engine.step()) throw std::runtime_error("the engine ran out of work");
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

GoalSizes goal_sizes(const std::string& name) {
  if (name == "tiny") {
    return {{2, 64, 64, 2, 1, 64, 200, 2048, 64, false, true, false, 2, true},
            {1, 64, 64, 2, 1, 64, 200, 2048, 64, false, true},
            {1, 64, 32, 2, 1, 64, 200, 2048, 0, false, true, false, 2, false, false, Routing{8, 2}},
            {0, 1},
            "Q8_0",
            20,
            1030,
            size_t{1} << 16};
  }
  if (name != "full") throw std::invalid_argument("the size of the goals must be full or tiny, and not " + name);
  // All five layers of the draft slide.
  return {shape_named("muse-glimmer-30b"),
          {5, 6656, 19968, 32, 8, 128, 202048, 131072, 2048, false, true, true, 6},
          shape_named("qwen3-coder-30b"),
          {1, 13, 25, 37, 49},
          "Q4_K_M",
          512,
          100000,
          size_t{4} << 30};
}

size_t bytes_for_one_token(Value spec) {
  size_t bytes = tensor_bytes(spec) - (spec["head"].present() ? tensor_bytes(spec["embedding"]) : 0);
  for (int layer = 0; layer < std::ssize(spec["layers"].get<Value::List>()); layer++) {
    Value& block = feed_forward_of(spec, layer);
    if (!block["router"].present()) continue;
    const auto experts = static_cast<size_t>(block["experts"].get<double>()),
               used = static_cast<size_t>(block["used"].get<double>());
    for (const char* part : {"gate", "up", "down"})
      bytes -= tensor_of(block[part]).bytes() / experts * (experts - used);
    // A GPU keeps it in halves.
    if (const MatrixSource& router = tensor_of(block["router"]); router.type == WeightType::F32)
      bytes -= router.bytes() / 2;
  }
  return bytes;
}

void measure_goals(Device& device, const GoalSizes& sizes, double bandwidth, int steps,
                   const std::function<void(const GoalRow&)>& report) {
  const auto report_share = [&](const std::string& work, const Value& spec, double ms, double goal) {
    const double share = static_cast<double>(bytes_for_one_token(spec)) / (ms / 1e3) / bandwidth;
    report({work, ms, GoalRow::Unit::kShareOfBandwidth, share, goal});
  };
  const Value dense = random_model(sizes.dense, sizes.weights);
  double plain_ms = 0;
  for (const char* type : {"f16", "q8_0"}) {
    Trial trial(device, dense, sizes.deep, steps, {.kv_type = kv_type_named(type)});
    const double shallow = trial.step_ms(sizes.shallow), deep = trial.step_ms(sizes.deep);
    if (plain_ms == 0) report_share("One token, with top-k and top-p", dense, plain_ms = shallow, 0.8);
    report({"Depth " + std::to_string(sizes.deep) + " over " + std::to_string(sizes.shallow) + ", " + type + " KV",
            deep, GoalRow::Unit::kTimes, deep / shallow, 1.2});
  }

  const LoadOptions drafted{.draft = random_dflash(dense, sizes.draft, sizes.weights, sizes.taps, kBlockLength)};
  const double iteration = Trial(device, dense, sizes.shallow, steps, drafted).step_ms(sizes.shallow);
  report({"DFlash iteration of 16 over one token", iteration, GoalRow::Unit::kTimes, iteration / plain_ms, 1.5});

  const Value experts = random_model(sizes.experts, sizes.weights);
  report_share("One token with experts", experts, Trial(device, experts, sizes.shallow, steps).step_ms(sizes.shallow),
               0.45);
}

}  // namespace rekindle::test
