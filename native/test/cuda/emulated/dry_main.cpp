// Prints the figures of a dry run for each model and card. Both default to all that the docs list.
//
// rekindle_dry_run [SHAPE [CARD]]
#include <cstdio>

#include "test/cuda/emulated/dry_run.h"

namespace rekindle::test {
namespace {

void print_row(const std::string& shape, const std::string& name) {
  const DryCard card(name);
  const auto runtime = load_dry(shape);
  const LoadedModel& model = runtime->model;
  const DryReport report = converse(*runtime, 131072);
  const auto gib = [](size_t bytes) { return static_cast<double>(bytes) / (1 << 30); };
  std::printf("%-17s %-10s %8d %6d %7.2f %8.2f %7.2f %6.2f %7d %6lld %7d %8d %12d\n", shape.c_str(), name.c_str(),
              model.network->shape().limits.context, model.plan.chunk_tokens, gib(model.plan.kv_bytes),
              gib(model.plan.cards[0].bytes()), gib(report.loaded_bytes), gib(report.peak_bytes), report.depth,
              static_cast<long long>(report.steps), report.graphs_built, report.graphs_refused, report.allocations);
  std::fflush(stdout);
}

}  // namespace
}  // namespace rekindle::test

int main(int count, char** arguments) {
  using namespace rekindle::test;
  std::vector<std::string> shapes{"muse-glimmer-30b", "qwen3-coder-30b", "gpt-oss-20b", "qwen3.5-27b", "gemma4-e2b",
                                  "gemma4-e4b",       "gemma4-12b",      "gemma4-26b",  "gemma4-31b"};
  std::vector<std::string> cards(kDescribedCards.begin(), kDescribedCards.end());
  if (count > 1) shapes = {arguments[1]};
  if (count > 2) cards = {arguments[2]};
  std::puts(
      "shape             card        context  chunk  KV GiB  planned  loaded   peak   depth  steps  graphs  refused  "
      "allocations");
  try {
    for (const std::string& shape : shapes) {
      for (const std::string& card : cards) print_row(shape, card);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rekindle_dry_run: %s\n", error.what());
    return 1;
  }
}
