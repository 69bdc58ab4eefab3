// Times steps of the whole engine on random weights.
//
// rekindle_bench [--device cpu|cuda] [--shape llama-8b] [--weights Q4_K_M] [--threads N] [--layers N]
//                [--depths 512,16384] [--widths 1,8,16] [--prefill 512] [--steps 16] [--graphs 1]
#include <algorithm>
#include <cstdio>
#include <sstream>

#include "test/random_model.h"

namespace rekindle::test {
namespace {

using Flags = std::map<std::string, std::string>;

std::vector<int> numbers(const std::string& list) {
  std::vector<int> values;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) values.push_back(std::stoi(item));
  return values;
}

double time_step(Engine& engine) {
  const Clock::time_point start = Clock::now();
  if (!engine.step()) throw std::runtime_error("the engine ran out of work");
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double decode_ms(Engine& engine, const std::vector<Token>& context, int width, int steps) {
  for (int i = 0; i < width; i++) engine.submit({.id = i, .prompt = context, .max_tokens = steps + 4});
  engine.step();
  std::vector<double> times(steps);
  for (double& time : times) time = time_step(engine);
  for (int i = 0; i < width; i++) engine.cancel(i);
  engine.take_events();
  return median(times);
}

double prefill_ms(Engine& engine, const std::vector<Token>& context, int tokens, int vocabulary) {
  std::vector<double> times;
  for (int round = 0; round < 3; round++) {
    std::vector<Token> prompt = context;
    for (const Token token : random_tokens(tokens, vocabulary, context.size() + round + 2)) prompt.push_back(token);
    times.push_back(run_all(engine, {{.prompt = prompt, .max_tokens = 1}})[0].end.prefill_ms);
  }
  return median(times);
}

void bench(const Flags& flags) {
  const auto number = [&](const char* name) { return std::stoi(flags.at(name)); };
  ModelShape shape = shape_named(flags.at("--shape"));
  if (number("--layers") > 0) shape.layers = number("--layers");
  const std::vector<int> depths = numbers(flags.at("--depths"));
  const int prefill = number("--prefill"), steps = number("--steps");
  const int context = *std::max_element(depths.begin(), depths.end()) + prefill + steps + 8;
  Runtime runtime(random_model(shape, flags.at("--weights")),
                  {{flags.at("--device"), number("--threads"), number("--graphs") != 0},
                   {0, context},
                   {.token_count = shape.vocabulary, .drafts = {.enabled = false}}});
  std::printf("%s, %s, on %s\n", flags.at("--shape").c_str(), flags.at("--weights").c_str(),
              runtime.opened.device->description().c_str());
  for (const int depth : depths) {
    const std::vector<Token> tokens = random_tokens(std::max(1, depth), shape.vocabulary, 1);
    run_all(runtime.engine, {{.prompt = tokens}});
    const auto report = [&](const char* kind, int rows, double ms) {
      std::printf("  context %6d, %s %4d: %9.3f ms, %8.1f tokens/s\n", depth, kind, rows, ms, 1e3 * rows / ms);
      std::fflush(stdout);
    };
    for (const int width : numbers(flags.at("--widths")))
      report("decode ", width, decode_ms(runtime.engine, tokens, width, steps));
    if (prefill > 0) report("prefill", prefill, prefill_ms(runtime.engine, tokens, prefill, shape.vocabulary));
  }
}

}  // namespace
}  // namespace rekindle::test

int main(int count, char** arguments) {
  try {
    rekindle::test::Flags flags{{"--device", "auto"},   {"--shape", "llama-8b"}, {"--weights", "Q4_K_M"},
                                {"--threads", "0"},     {"--layers", "0"},       {"--depths", "512,16384"},
                                {"--widths", "1,8,16"}, {"--prefill", "512"},    {"--steps", "16"},
                                {"--graphs", "1"}};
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
