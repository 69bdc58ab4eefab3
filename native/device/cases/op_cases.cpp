#include "device/cases/op_cases.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "device/cases/op_case_support.h"
#include "device/cases/tower_cases.h"
#include "device/reference/reference_device.h"
#include "device/weights/convert.h"

namespace rekindle {
namespace {

using namespace cases;

// Float products may round their inputs to 16 bits, and BF16 keeps only 8 of them.
double product_tolerance(WeightType type) { return type == WeightType::BF16 ? 5e-3 : is_float(type) ? 1e-3 : 2e-5; }

Results embed_case(Device& device, WeightType type, int columns) {
  const auto matrix = device.load_matrix(random_matrix(type, 70, columns, 1, 0.5F));
  const auto output = device.make_floats(5, columns);
  run_rows(device, {0, 69, 17, 40, 17}, {}, [&] { device.embed(*matrix, 12, *output); });
  return read_rows(*output, 0, 5);
}

// The first count of tokens gives the results, and the others must repeat their bits.
Results matmul_case(Device& device, const std::vector<WeightType>& types, int columns, const std::vector<int>& counts,
                    int first_rows) {
  const int tokens = counts.front();
  // Whole numbers with a peak of 127 in every 32 survive any 8-bit rounding. The first rows are the extremes.
  std::vector<float> input = random_floats(static_cast<size_t>(tokens) * columns, 2);
  for (size_t i = 0; i < input.size(); i++) {
    const size_t row = i / columns;
    input[i] = row == 1 ? 127 : row == 2 || i % 32 == 7 ? -127 : std::round(127 * input[i]);
  }
  std::vector<std::unique_ptr<Resource>> owned;
  std::vector<Projection> parts;
  int width = 0;
  for (const WeightType type : types) {
    const int rows = parts.empty() ? first_rows : 32 + static_cast<int>(parts.size()) * 3;
    auto matrix = device.load_matrix(random_matrix(type, rows, columns, width, 0.05F));
    auto bias = parts.size() % 2 == 1 ? floats_of(device, 1, random_floats(rows, 3)) : nullptr;
    parts.push_back({matrix.get(), bias.get()});
    owned.push_back(std::move(matrix));
    owned.push_back(std::move(bias));
    width += rows;
  }
  const auto gain = floats_of(device, 1, std::vector<float>(columns, 1));
  const auto residual = floats_of(device, tokens, input);
  const auto operand = device.make_operand(tokens, columns, types);
  Results results;
  for (const int count : counts) {
    const auto output = floats_of(device, count, Results(static_cast<size_t>(count) * width, NAN));
    run_rows(device, std::vector<Token>(count), {}, [&] {
      device.norm({*residual, nullptr, *gain, 1e-5F, *operand});
      device.matmul({parts, *operand, *output});
    });
    if (results.empty()) results = read_rows(*output, 0, count);
    require_same_bits(read_rows(*output, 0, count), results, "a batch of " + std::to_string(count));
  }
  return results;
}

Results norm_case(Device& device, WeightType type, int width) {
  constexpr int kRows = 6;
  std::vector<float> start = random_floats(size_t{kRows} * width, 1), change = random_floats(start.size(), 2);
  std::fill_n(start.begin(), width, 0.F);
  std::fill_n(change.begin(), width, 0.F);
  const auto residual = floats_of(device, kRows, start), delta = floats_of(device, kRows, change);
  const auto gain = floats_of(device, 1, random_floats(width, 3));
  Viewer viewer(device, kRows, width, type);
  const auto run = [&](RowSet rows) {
    run_rows(device, std::vector<Token>(kRows), {1, 2, 5}, [&] {
      device.norm({*residual, delta.get(), *gain, 0.01F, viewer.operand(), rows, 0.3F});
      viewer.project(rows);
    });
  };
  run(RowSet::kAll);
  Results results = viewer.read(0, kRows);
  for (const float value : read_rows(*residual, 0, kRows)) results.push_back(value);
  run(RowSet::kScored);
  for (const float value : viewer.read(0, 3)) results.push_back(value);
  return results;
}

Results norm_pair_case(Device& device, int width) {
  constexpr int kRows = 3;
  const auto gain = floats_of(device, 1, random_floats(width, 3)),
             delta_gain = floats_of(device, 1, random_floats(width, 4));
  Viewer viewer(device, kRows, width, WeightType::F16);
  const auto run = [&](bool joined, RowSet rows) {
    const auto residual = floats_of(device, kRows, random_floats(size_t{kRows} * width, 1));
    const auto delta = floats_of(device, kRows, random_floats(size_t{kRows} * width, 2));
    const NormOp op{*residual, delta.get(), *gain, 0.01F, viewer.operand(), rows, 0.3F, 0.7F};
    run_rows(device, std::vector<Token>(kRows), {2}, [&] {
      if (joined) {
        device.normalize_and_norm(*delta, *delta_gain, 0.1F, op);
      } else {
        device.normalize(*delta, *delta_gain, 0.1F);
        device.norm(op);
      }
      viewer.project(rows);
    });
    if (rows == RowSet::kScored) return viewer.read(0, 1);
    Results results = viewer.read(0, kRows);
    for (const float value : read_rows(*residual, 0, kRows)) results.push_back(value);
    return results;
  };
  require_same_bits(run(true, RowSet::kScored), run(false, RowSet::kScored), "joining the norms of scored rows");
  Results results = run(true, RowSet::kAll);
  require_same_bits(results, run(false, RowSet::kAll), "joining the norms");
  return results;
}

Results glu_case(Device& device, Activation activation, WeightType type, int width) {
  std::vector<float> values = random_floats(size_t{3} * 2 * width, 4);
  for (float& value : values) value *= 4;
  values[1] = -200;
  const auto gate_up = floats_of(device, 3, values);
  Viewer viewer(device, 3, width, type);
  run_rows(device, std::vector<Token>(3), {}, [&] {
    device.glu(*gate_up, activation, viewer.operand());
    viewer.project();
  });
  return viewer.read(0, 3);
}

Results layer_input_case(Device& device) {
  constexpr int kRows = 3, kWidth = 288;
  const auto filled = [&](int rows, int width, uint64_t seed) {
    return floats_of(device, rows, random_floats(static_cast<size_t>(rows) * width, seed));
  };
  const auto gate = filled(kRows, kWidth, 1), delta = filled(kRows, kWidth, 2), gain = filled(1, kWidth, 3);
  const auto projected = filled(kRows, 3 * kWidth, 4), embedded = filled(kRows, 3 * kWidth, 5);
  Viewer stream(device, kRows, kWidth, WeightType::F16), gated(device, kRows, kWidth, WeightType::F16);
  run_rows(device, std::vector<Token>(kRows), {}, [&] {
    device.norm({*gate, delta.get(), *gain, 0, stream.operand(), RowSet::kAll, 1, 1.5F, false});
    stream.project();
    device.gate_layer_input({*gate, *projected, *embedded, kWidth, *gain, 0.1F, 0.7F, gated.operand()});
    gated.project();
  });
  Results results = stream.read(0, kRows);
  for (const float value : gated.read(0, kRows)) results.push_back(value);
  return results;
}

Results join_case(Device& device) {
  const auto left = floats_of(device, 3, random_floats(size_t{3} * 200, 1)),
             right = floats_of(device, 3, random_floats(size_t{3} * 88, 2));
  Viewer viewer(device, 3, 288, WeightType::F16);
  run_rows(device, std::vector<Token>(3), {}, [&] {
    device.join(*left, *right, viewer.operand());
    viewer.project();
  });
  return viewer.read(0, 3);
}

// The first segment is shorter than the taps.
Results convolve_case(Device& device) {
  constexpr int kRows = 7, kWidth = 352, kTaps = 3, kGroupSize = 16;
  const auto input = floats_of(device, kRows, random_floats(size_t{kRows} * kWidth, 1)),
             base = floats_of(device, 1, random_floats(size_t{2} * kTaps * kWidth, 2)),
             dynamic = floats_of(device, kRows, random_floats(size_t{kRows} * 2 * kTaps * kWidth / kGroupSize, 3)),
             output = device.make_floats(kRows, kWidth);
  const Batch batch{std::vector<Token>(kRows), {{0, 2, 9, {}}, {2, kRows - 2, 4, {}}}, {}};
  device.make_program({kRows, 0, 2, kPageTokens, 0}, {})->run_once(batch, [&] {
    device.convolve({*input, *base, *dynamic, *output, kTaps, kTaps, kGroupSize});
  });
  return read_rows(*output, 0, kRows);
}

Results add_case(Device& device) {
  constexpr int kRows = 5, kWidth = 352;
  const auto total = floats_of(device, kRows, random_floats(size_t{kRows} * kWidth, 1)),
             values = floats_of(device, kRows, random_floats(size_t{kRows} * kWidth, 2)),
             gates = floats_of(device, kRows, {0.5F, -200, 200, -2, 1});
  run_rows(device, std::vector<Token>(kRows - 1), {}, [&] {
    device.add({*total, *values, nullptr});
    device.add({*total, *values, gates.get()});
  });
  return read_rows(*total, 0, kRows);
}

Results tap_case(Device& device) {
  constexpr int kRows = 5, kWidth = 352;
  const auto filled = [&](int width, uint64_t seed) {
    return floats_of(device, kRows, random_floats(static_cast<size_t>(kRows) * width, seed));
  };
  const auto residual = filled(kWidth, 1), delta = filled(kWidth, 2), tapped = filled(3 * kWidth, 3),
             kept = filled(3 * kWidth, 4);
  run_rows(device, std::vector<Token>(kRows - 1), {},
           [&] { device.tap({*residual, *delta, *tapped, kWidth, 0.25F, 0.7F}); });
  kept->copy_rows(1, *tapped, 2, 3);
  return read_rows(*kept, 0, kRows);
}

Results normalize_case(Device& device, int width) {
  std::vector<float> start = random_floats(size_t{4} * width, 1);
  std::fill_n(start.begin(), width, 0.F);
  const auto values = floats_of(device, 4, start), gain = floats_of(device, 1, random_floats(width, 2));
  run_rows(device, std::vector<Token>(3), {}, [&] { device.normalize(*values, *gain, 0.01F); });
  return read_rows(*values, 0, 4);
}

Results cap_case(Device& device) {
  std::vector<float> start = random_floats(size_t{3} * 333, 1);
  start[5] = 1e4F, start[6] = -1e4F;
  const auto logits = floats_of(device, 3, start);
  run_rows(device, std::vector<Token>(3), {0, 2}, [&] {
    device.cap_logits(*logits, 9, 4);
    device.cap_logits(*logits, 1e4F, 0);
  });
  return read_rows(*logits, 0, 3);
}

Results sampling_case(Device& device, int token_count, int rounds) {
  const std::vector<LogitAdjustment> adjustments{{3, 1, 9}, {token_count - 1, 1.3F, 7}, {50, 0.5F, -1}};
  std::vector<uint32_t> mask((token_count + 31) / 32);
  for (size_t i = 0; i < mask.size(); i++) mask[i] = static_cast<uint32_t>(mix_bits(i + 1));
  const std::vector<SampleRequest> settings{
      {.alternatives = 3},
      {.temperature = 1},
      {.temperature = 0.8F, .top_p = 0.9F, .alternatives = 0},
      {.temperature = 1.5F, .top_k = 40, .top_p = 0.8F},
      {.temperature = 2, .min_p = 0.2F, .adjustments = adjustments},
      {.temperature = 0.7F, .top_k = 5, .mask = mask, .alternatives = kMaxAlternatives},
      {.adjustments = adjustments, .mask = mask},
      {.forced = 11, .alternatives = 1},
  };
  std::vector<SampleRequest> requests;
  for (int round = 0; round < rounds; round++) {
    for (SampleRequest request : settings) {
      request.token_count = token_count;
      request.seed = 1000 + round;
      request.position = static_cast<int>(requests.size());
      requests.push_back(request);
    }
  }
  const size_t width = token_count + 9;
  std::vector<float> values = random_floats(requests.size() * width, 6);
  for (size_t i = 0; i < values.size(); i++)
    values[i] = i % width < static_cast<size_t>(token_count) ? 8 * values[i] * std::abs(values[i]) : 99;
  const auto logits = floats_of(device, static_cast<int>(requests.size()), values);
  Results results;
  const auto record = [&](const Candidate& candidate) {
    // Digit by digit, so that a wrong token is a large error beside the log-probabilities.
    for (const int shift : {0, 4, 8, 12}) results.push_back(static_cast<float>(candidate.token >> shift & 15));
    results.push_back(candidate.logprob);
  };
  for (const Sample& sample : device.sample(*logits, requests)) {
    record(sample.chosen);
    for (const Candidate& alternative : sample.alternatives) record(alternative);
  }
  return results;
}

void add_weight_cases(std::vector<OpCase>& cases, bool thorough) {
  const auto add_matmul = [&](const std::string& name, const std::vector<WeightType>& types, int columns,
                              const std::vector<int>& counts, int first_rows = 96) {
    double tolerance = 0;
    for (const WeightType type : types) tolerance = std::max(tolerance, product_tolerance(type));
    cases.push_back({"matmul " + name + " of " + std::to_string(columns) + " columns", tolerance,
                     [=](Device& device) { return matmul_case(device, types, columns, counts, first_rows); }});
  };
  for (const WeightTypeInfo& known : kFileTypes) {
    // A quick check needs only one of the types that are converted to the same one.
    const WeightType stored = stored_with_grids(known.type);
    if (!thorough && stored != known.type && known.type != WeightType::IQ1_S && known.type != WeightType::NVFP4)
      continue;
    const std::string name(known.name);
    const int columns = known.block_values == 256 ? 512 : 256 + std::max(32, known.block_values);
    cases.push_back({"embed " + name, 1e-6, [=](Device& device) { return embed_case(device, known.type, columns); }});
    add_matmul(name, {known.type}, columns,
               thorough ? std::vector{67, 1, 2, 3, 4, 5, 8, 11, 13, 37} : std::vector{67, 1, 13, 19});
    // A warp of a GPU takes several tiles of so long a row.
    if (thorough || known.type == WeightType::Q4_K) add_matmul(name, {known.type}, 2816 + columns % 256, {3, 1});
  }
  using enum WeightType;
  add_matmul("Q4_K, Q4_K and Q6_K", {Q4_K, Q4_K, Q6_K}, 256, {9, 1});
  if (!thorough) return;
  add_matmul("Q5_0, Q8_0, F16 and Q4_1", {Q5_0, Q8_0, F16, Q4_1}, 96, {150, 1, 20});
  add_matmul("Q4_K and Q8_0", {Q4_K, Q8_0}, 256, {5, 1});
  // The CPU reads four tiles side by side, and these leave a last task of three.
  add_matmul("tall Q4_K, and Q8_0", {Q4_K, Q8_0}, 256, {33, 1, 7, 32}, 608);
}

}  // namespace

std::vector<OpCase> op_cases(Coverage coverage) {
  using enum WeightType;
  const bool thorough = coverage == Coverage::kThorough;
  std::vector<OpCase> cases;
  add_weight_cases(cases, thorough);
  for (const auto& [type, width] : {std::pair{F16, 96}, {Q8_0, 352}, {Q4_K, thorough ? 8448 : 512}}) {
    const std::string name = std::string(info(type).name) + " of width " + std::to_string(width);
    cases.push_back({"norm for " + name, kRoundedTolerance,
                     [type, width](Device& device) { return norm_case(device, type, width); }});
    cases.push_back({"swiglu for " + name, kRoundedTolerance,
                     [type, width](Device& device) { return glu_case(device, Activation::kSilu, type, width); }});
  }
  cases.push_back({"geglu", 1e-3, [](Device& device) { return glu_case(device, Activation::kGelu, F16, 352); }});
  cases.push_back({"a layer's own input", 1e-3, layer_input_case});
  cases.push_back({"sum of blocks", 1e-6, add_case});
  add_attention_cases(cases, thorough);
  add_delta_net_cases(cases, thorough);
  cases.push_back({"join", 1e-3, join_case});
  cases.push_back({"convolution", 1e-6, convolve_case});
  add_tower_cases(cases, coverage);
  cases.push_back({"tap and copy", 0, tap_case});
  cases.push_back(
      {"norm in place", 1e-5, [=](Device& device) { return normalize_case(device, thorough ? 8480 : 352); }});
  cases.push_back(
      {"two norms in one", 1e-3, [=](Device& device) { return norm_pair_case(device, thorough ? 8480 : 352); }});
  cases.push_back({"capped logits", 1e-5, cap_case});
  add_expert_cases(cases, thorough);
  cases.push_back({"sampling", 1e-5, [](Device& device) { return sampling_case(device, 333, 1); }});
  cases.push_back(
      {"sampling of many tokens", 1e-5, [=](Device& device) { return sampling_case(device, 9001, thorough ? 3 : 1); }});
  return cases;
}

void check_case(Device& device, const OpCase& op_case) {
  const auto reference = open_reference_device(1, {[&](WeightType type) { return device.rounding_block(type); },
                                                   [&](WeightType type) { return device.rounding_peak(type); }});
  const Results expected = op_case.run(*reference);
  try {
    const Results actual = op_case.run(device);
    if (actual.size() != expected.size()) throw std::runtime_error("it gives the wrong number of results");
    double error = 0, size = 0;
    for (size_t i = 0; i < expected.size(); i++) {
      error += std::pow(actual[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    const double relative = std::sqrt(error / size);
    if (std::isnan(relative) || relative > op_case.tolerance)
      throw std::runtime_error("its relative error is " + std::to_string(relative));
  } catch (const std::exception& error) {
    throw std::runtime_error("the check \"" + op_case.name + "\" failed on " + device.description() + ": " +
                             error.what());
  }
}

int self_check(Device& device) {
  const std::vector<OpCase> cases = op_cases(Coverage::kQuick);
  for (const OpCase& op_case : cases) check_case(device, op_case);
  return static_cast<int>(cases.size());
}

}  // namespace rekindle
