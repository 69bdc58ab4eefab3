// The cases of the table for routed experts.
#include <algorithm>
#include <cmath>

#include "device/cases/op_case_support.h"

namespace rekindle::cases {
namespace {

struct ExpertCase {
  std::string name;
  ExpertShape shape;
  WeightType gate, up, down;
  std::vector<int> counts;  // of rows: the first gives the results, and the others must repeat their bits
};

// In steps of a half, so that many tie. All rows but one choose the last expert, and none the first.
std::vector<float> scores_for(int rows, int experts) {
  std::vector<float> scores = random_floats(static_cast<size_t>(rows) * experts, 4);
  for (float& score : scores) score = std::round(4 * score) / 2;
  for (size_t row = 0; row < static_cast<size_t>(rows); row++) {
    scores[row * experts] = -3;
    scores[(row + 1) * experts - 1] = row == 1 ? -2.5F : 2.5F;
  }
  return scores;
}

Results run_case(Device& device, const ExpertCase& given) {
  const auto& [routing, width, expert_width] = given.shape;
  const int rows = given.counts.front(), experts = routing.experts;
  const bool has_biases = routing.clamp.limit > 0;
  std::vector<std::unique_ptr<Resource>> owned;
  const auto stack = [&](WeightType type, int outputs, int inputs) {
    const float spread = 1.5F / std::sqrt(static_cast<float>(inputs));
    auto matrix = device.load_matrix(random_matrix(type, experts * outputs, inputs, owned.size(), spread));
    auto bias = has_biases ? floats_of(device, 1, random_floats(matrix->rows, owned.size())) : nullptr;
    const Projection part{matrix.get(), bias.get()};
    owned.push_back(std::move(matrix));
    owned.push_back(std::move(bias));
    return part;
  };
  const Projection gate = stack(given.gate, expert_width, width), up = stack(given.up, expert_width, width),
                   down = stack(given.down, width, expert_width);
  const auto residual = floats_of(device, rows, random_floats(static_cast<size_t>(rows) * width, 1));
  const auto gain = floats_of(device, 1, std::vector<float>(width, 1));
  const auto scores = floats_of(device, rows, scores_for(rows, experts));
  const auto scales = routing.softmax_over_all ? floats_of(device, 1, random_floats(experts, 5)) : nullptr;
  const std::array readers{given.gate, given.up};
  const auto input = device.make_operand(rows, width, readers);
  const auto space = device.make_expert_space(given.shape, rows, readers, {&given.down, 1});
  const auto output = device.make_floats(rows, width);
  const auto program = device.make_program({rows, rows, 1, rows, 1}, [&] {
    device.norm({*residual, nullptr, *gain, 1e-5F, *input});
    device.experts({*scores, *input, gate, up, down, *space, *output, scales.get()});
  });

  const std::vector<PageId> pages(pages_for(rows), 0);
  Results results;
  for (const int count : given.counts) {
    output->write(0, Results(static_cast<size_t>(rows) * width, NAN));
    // With every row scored, a GPU pads the step and replays it as a graph.
    Batch batch{std::vector<Token>(count), {{0, count, 0, {pages}}}, {}};
    for (int row = 0; row < count; row++) batch.scored_rows.push_back(row);
    program->run(batch);
    if (results.empty()) results = read_rows(*output, 0, count);
    require_same_bits(read_rows(*output, 0, count), results, "a batch of " + std::to_string(count));
  }
  return results;
}

}  // namespace

void add_expert_cases(std::vector<OpCase>& cases, bool thorough) {
  using enum WeightType;
  std::vector<ExpertCase> table{
      {"in MXFP4, clamped", {{5, 2, false, {1.5F, 1.7F}}, 96, 64}, MXFP4, MXFP4, MXFP4, {19, 1, 3}},
      {"in Q4_K and F16", {{4, 2, true}, 256, 32}, Q4_K, F16, F16, {3, 1}},
      {"of a prompt", {{3, 2, false, {1.5F, 1.7F}}, 160, 32}, Q8_0, Q8_0, Q4_0, {70, 9}}};
  if (thorough) {
    table.push_back({"in K-quants", {{4, 2}, 512, 256}, Q4_K, Q4_K, Q6_K, {20, 1, 7}});
    table.push_back({"of a prompt in K-quants and F16", {{4, 2}, 256, 256}, Q4_K, F16, Q6_K, {66, 20}});
    table.push_back({"in small types", {{4, 2}, 256, 256}, IQ2_XXS, IQ3_XXS, Q2_K, {66, 1, 7}});
    table.push_back({"with GeGLU", {{4, 2, false, {}, Activation::kGelu}, 96, 64}, Q8_0, Q8_0, F16, {9, 1}});
    table.push_back({"of many", {{40, 5, true}, 32, 96}, Q8_0, Q4_0, Q8_0, {70, 1, 8, 13}});
  }
  for (const ExpertCase& given : table) {
    cases.push_back(
        {"experts " + given.name, kRoundedTolerance, [given](Device& device) { return run_case(device, given); }});
  }
}

}  // namespace rekindle::cases
