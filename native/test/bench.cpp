// Times steps of the whole engine on random weights.
//
// rekindle_bench [--device cpu|cuda] [--shape llama-8b] [--weights Q4_K_M] [--threads N] [--layers N]
//                [--depths 512,16384] [--widths 1,8,16] [--prefill 512] [--steps 16] [--graphs 1] [--kv-type f16]
//                [--chunk N] [--evict 0]
// rekindle_bench --goals full|tiny [--device cpu|cuda] [--threads N] [--steps 16] [--graphs 1]
// rekindle_bench --device cuda --placement spilled|split [the flags of the first form]
// rekindle_bench --device cuda --bus MIB
// --placement first checks that the model keeps its bits: held to half of its size on one card, or shared by two.
// With --evict 1 the cache holds one context, so each prefill evicts the last one's pages to a temporary folder.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <sstream>

#include "device/cuda/open.h"
#include "device/host/host_device.h"
#include "host/bandwidth.h"
#include "host/machine.h"
#include "model/decoder.h"
#include "test/goals.h"
#include "test/saved_kv.h"

namespace rekindle::test {
namespace {

using Flags = std::map<std::string, std::string>;

std::vector<int> numbers(const std::string& list) {
  std::vector<int> values;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) values.push_back(std::stoi(item));
  return values;
}

// On a CPU, how often the threads meet in a step, and the time in which one of them works alone.
class SerialWork {
 public:
  explicit SerialWork(const Device& device) : device_(dynamic_cast<const HostDevice*>(&device)), start_(tally()) {}

  [[nodiscard]] std::string summary(int steps, double total_ms) const {
    if (tally().loops == start_.loops) return "";
    const double serial_ms = total_ms - std::chrono::duration<double, std::milli>(tally().time - start_.time).count();
    std::array<char, 64> text{};
    std::snprintf(text.data(), text.size(), ", %d barriers, %.3f ms or %.2f%% serial",
                  static_cast<int>((tally().loops - start_.loops) / steps), serial_ms / steps,
                  100 * serial_ms / total_ms);
    return text.data();
  }

 private:
  [[nodiscard]] ThreadPool::Tally tally() const { return device_ != nullptr ? device_->tally() : ThreadPool::Tally(); }

  const HostDevice* device_;
  ThreadPool::Tally start_;
};

struct Timing {
  double ms;
  std::string serial_work;
};

Timing time_decoding(Runtime& runtime, const std::vector<Token>& context, int width, int steps) {
  Engine& engine = runtime.engine;
  for (int i = 0; i < width; i++) engine.submit({.id = i, .prompt = context, .max_tokens = steps + 4});
  engine.step();
  std::vector<double> times(steps);
  const SerialWork serial(*runtime.opened.device);
  for (double& time : times) time = time_step(engine);
  const Timing timing{median(times), serial.summary(steps, std::reduce(times.begin(), times.end()))};
  for (int i = 0; i < width; i++) engine.cancel(i);
  engine.take_events();
  return timing;
}

Timing time_prefill(Runtime& runtime, const std::vector<Token>& context, int tokens, int vocabulary) {
  constexpr int kRounds = 3;
  std::vector<double> times;
  const SerialWork serial(*runtime.opened.device);
  for (int round = 0; round < kRounds; round++) {
    std::vector<Token> prompt = context;
    for (const Token token : random_tokens(tokens, vocabulary, context.size() + round + 2)) prompt.push_back(token);
    times.push_back(run_all(runtime.engine, {{.prompt = prompt, .max_tokens = 1}})[0].end.prefill_ms);
  }
  return {median(times), serial.summary(kRounds, std::reduce(times.begin(), times.end()))};
}

DeviceOptions device_options(const Flags& flags) {
  return {flags.at("--device"), std::stoi(flags.at("--threads")), std::stoi(flags.at("--graphs")) != 0};
}

// A GPU that has turned its switches or its graphs off works, but its figures are not those that were asked for.
void require_no_fallback(OpenedDevice& opened) {
  if (!is_gpu(*opened.device)) return;
  for (const std::vector<std::string>& lines : {opened.notes, opened.device->take_warnings()}) {
    if (!lines.empty()) throw std::runtime_error(lines.front());
  }
}

double read_bandwidth([[maybe_unused]] const Device& device, [[maybe_unused]] size_t bytes, int threads) {
#ifdef REKINDLE_WITH_CUDA
  if (is_gpu(device)) return measure_cuda_bandwidth(bytes);
#endif
  BandwidthProbe probe(threads > 0 ? threads : default_threads());
  std::vector<double> passes(5);
  for (double& pass : passes) pass = probe.measure();
  return median(passes);
}

void print_goals(const Flags& flags) {
  const GoalSizes sizes = goal_sizes(flags.at("--goals"));
  const DeviceOptions options = device_options(flags);
  OpenedDevice opened = open_device(options);
  Device* device = opened.device.get();
  const double bandwidth = read_bandwidth(*device, sizes.probe_bytes, options.threads);
  std::printf("%s reads %.4g GB/s. The goals are for an H100, at the full size.\n", device->description().c_str(),
              bandwidth / 1e9);
  measure_goals(*device, sizes, bandwidth, std::stoi(flags.at("--steps")), [](const GoalRow& row) {
    std::printf("  %-38s %9.3f ms  ", row.work.c_str(), row.ms);
    if (row.unit == GoalRow::Unit::kTimes) {
      std::printf("%5.2f times              goal: at most %.1f ", row.figure, row.goal);
    } else {
      std::printf("%5.1f%% of the bandwidth  goal: at least %.0f%%", 100 * row.figure, 100 * row.goal);
    }
    std::printf("  %s\n", row.met() ? "met" : "missed");
    std::fflush(stdout);
  });
  require_no_fallback(opened);
}

void print_bus([[maybe_unused]] size_t bytes) {
#ifdef REKINDLE_WITH_CUDA
  const auto [fetch, copy] = measure_cuda_bus(bytes);
  std::printf("  fetch moves %.4g GB/s, and cudaMemcpyAsync %.4g: %.0f%%, goal: at least 80%%  %s\n", fetch / 1e9,
              copy / 1e9, 100 * fetch / copy, fetch >= 0.8 * copy ? "met" : "missed");
#else
  throw std::invalid_argument("--bus needs a build with CUDA");
#endif
}

// Of a prompt and of the steps behind it.
std::vector<float> some_logits(Runtime& runtime, int prompt_tokens, int vocabulary) {
  std::vector<float> logits;
  const Request request{.prompt = random_tokens(prompt_tokens, vocabulary, 0), .max_tokens = 4, .return_logits = true};
  const std::vector<Outcome> outcomes = run_all(runtime.engine, {request});
  for (const OutputToken& token : outcomes[0].tokens)
    logits.insert(logits.end(), token.logits.begin(), token.logits.end());
  return logits;
}

// Beside all that is not weights, one card may take half of the weights, or each of two three quarters.
std::unique_ptr<Runtime> start_with_less_memory(const Value& spec, RuntimeOptions options, bool splits) {
  const int vocabulary = vocabulary_of(spec), prompt_tokens = options.load.max_context - 8;
  auto runtime = std::make_unique<Runtime>(spec, options);
  const std::vector<float> resident = some_logits(*runtime, prompt_tokens, vocabulary);
  const CardReport card = runtime->model.plan.cards[0];
  // With a shorter chunk the weights might fit after all.
  options.load.chunk_tokens = runtime->model.plan.chunk_tokens;
  if (runtime->model.bus_rate > 0 || runtime->model.plan.cards.size() > 1)
    throw std::runtime_error("the model does not fit whole on the first card, so there is nothing to compare with");
  runtime.reset();
  options.device.gpu_bytes.assign(splits ? 2 : 1,
                                  card.bytes() + card.reserved_bytes - card.weight_bytes * (splits ? 1 : 2) / 4);
  runtime = std::make_unique<Runtime>(spec, options);
  const PlanReport& plan = runtime->model.plan;
  if (splits ? plan.cards.size() < 2 : plan.read_on_host == 0) throw std::runtime_error("the model was not moved");
  const std::vector<float> moved = some_logits(*runtime, prompt_tokens, vocabulary);
  if (std::memcmp(moved.data(), resident.data(), sizeof(float) * resident.size()) != 0)
    throw std::runtime_error("the logits differ from those of the resident model");
  std::printf(
      "  the resident bits, with %s in host memory, %d of %d experts cached, %d layers on card 0, a bus of %.4g GB/s\n",
      format_bytes(plan.host_bytes).c_str(), plan.cards[0].cached_experts, plan.cards[0].experts, plan.cards[0].layers,
      runtime->model.bus_rate / 1e9);
  return runtime;
}

void bench(const Flags& flags) {
  if (std::stoi(flags.at("--steps")) < 1) throw std::invalid_argument("--steps must be at least 1");
  if (!flags.at("--goals").empty()) return print_goals(flags);
  const auto number = [&](const char* name) { return std::stoi(flags.at(name)); };
  if (number("--bus") > 0) return print_bus(static_cast<size_t>(number("--bus")) << 20);
  const std::string& placement = flags.at("--placement");
  if (!placement.empty() && placement != "spilled" && placement != "split")
    throw std::invalid_argument("--placement is spilled or split");
  ModelShape shape = shape_named(flags.at("--shape"));
  if (number("--layers") > 0) shape.layers = number("--layers");
  const std::vector<int> depths = numbers(flags.at("--depths"));
  const int prefill = number("--prefill"), steps = number("--steps");
  const int context = *std::max_element(depths.begin(), depths.end()) + prefill + steps + 8;
  const Value spec = random_model(shape, flags.at("--weights"));
  LoadOptions load{
      .max_context = context, .chunk_tokens = number("--chunk"), .kv_type = kv_type_named(flags.at("--kv-type"))};
  std::optional<SavedKv> disk;
  if (number("--evict") != 0) disk.emplace();
  // The default budget would fill the card, and so hide the model's own size.
  if (disk || !placement.empty()) {
    const size_t one =
        KvPlan(Decoder(Field(spec, "model")).parts().kv.layers(), context + 64, load.kv_type).least_bytes(context);
    load.kv_bytes = disk ? one : 2 * one;
  }
  const RuntimeOptions options{
      device_options(flags), load, {.token_count = shape.vocabulary, .drafts = {.enabled = false}}};
  const auto started = placement.empty() ? std::make_unique<Runtime>(spec, options)
                                         : start_with_less_memory(spec, options, placement == "split");
  Runtime& runtime = *started;
  if (disk) runtime.engine.open_disk(disk->options());
  std::printf("%s, %s, on %s\n", flags.at("--shape").c_str(), flags.at("--weights").c_str(),
              runtime.model.plan.device.c_str());
  for (const int depth : depths) {
    const std::vector<Token> tokens = random_tokens(std::max(1, depth), shape.vocabulary, 1);
    run_all(runtime.engine, {{.prompt = tokens}});
    const auto report = [&](const char* kind, int rows, const Timing& timing) {
      std::printf("  context %6d, %s %4d: %9.3f ms, %8.1f tokens/s%s\n", depth, kind, rows, timing.ms,
                  1e3 * rows / timing.ms, timing.serial_work.c_str());
      std::fflush(stdout);
    };
    for (const int width : numbers(flags.at("--widths")))
      if (width > 0) report("decode ", width, time_decoding(runtime, tokens, width, steps));
    if (prefill > 0) report("prefill", prefill, time_prefill(runtime, tokens, prefill, shape.vocabulary));
  }
  if (const std::optional<Traffic> traffic = runtime.stats().traffic) {
    std::printf("  %" PRIu64 " hits and %" PRIu64 " misses; %s fetched, and %s multiplied by the CPU\n", traffic->hits,
                traffic->misses, format_bytes(traffic->fetched_bytes).c_str(),
                format_bytes(traffic->cpu_bytes).c_str());
  }
  require_no_fallback(runtime.opened);
}

}  // namespace
}  // namespace rekindle::test

int main(int count, char** arguments) {
  try {
    rekindle::test::Flags flags{
        {"--device", "auto"}, {"--shape", "llama-8b"},   {"--weights", "Q4_K_M"}, {"--threads", "0"},
        {"--layers", "0"},    {"--depths", "512,16384"}, {"--widths", "1,8,16"},  {"--prefill", "512"},
        {"--steps", "16"},    {"--graphs", "1"},         {"--kv-type", "f16"},    {"--goals", ""},
        {"--chunk", "0"},     {"--evict", "0"},          {"--placement", ""},     {"--bus", "0"}};
    for (int i = 1; i < count; i += 2) {
      if (!flags.contains(arguments[i]) || i + 1 == count)
        throw std::invalid_argument(std::string("bad flag ") + arguments[i]);
      flags[arguments[i]] = arguments[i + 1];
    }
    rekindle::test::bench(flags);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rekindle_bench: %s\n", error.what());
    return 1;
  }
}
