#include "device/op_cases.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "device/op_case_support.h"
#include "device/reference_device.h"
#include "device/tower_cases.h"

namespace rekindle {
namespace {

using namespace cases;

// Float products may round their inputs to 16 bits, and BF16 keeps only 8 of them.
double product_tolerance(WeightType type) { return type == WeightType::BF16 ? 5e-3 : is_float(type) ? 1e-3 : 2e-5; }

Results embed_case(Device& device, WeightType type, int columns) {
  const auto matrix = device.load_matrix(random_matrix(type, 70, columns, 1, 0.5F));
  const auto output = device.make_floats(5, columns);
  run_rows(device, {0, 69, 17, 40, 17}, {}, [&] { device.embed(*matrix, *output); });
  return read_rows(*output, 0, 5);
}

// The first count of tokens gives the results, and the others must repeat their bits.
Results matmul_case(Device& device, const std::vector<WeightType>& types, int columns, const std::vector<int>& counts) {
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
    const int rows = parts.empty() ? 96 : 32 + static_cast<int>(parts.size()) * 3;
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
      device.norm({*residual, delta.get(), *gain, 0.01F, viewer.operand(), rows});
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

Results swiglu_case(Device& device, WeightType type, int width) {
  std::vector<float> values = random_floats(size_t{3} * 2 * width, 4);
  for (float& value : values) value *= 4;
  values[1] = -200;
  const auto gate_up = floats_of(device, 3, values);
  Viewer viewer(device, 3, width, type);
  run_rows(device, std::vector<Token>(3), {}, [&] {
    device.swiglu(*gate_up, viewer.operand());
    viewer.project();
  });
  return viewer.read(0, 3);
}

Results tap_case(Device& device) {
  constexpr int kRows = 5, kWidth = 352;
  const auto filled = [&](int width, uint64_t seed) {
    return floats_of(device, kRows, random_floats(static_cast<size_t>(kRows) * width, seed));
  };
  const auto residual = filled(kWidth, 1), delta = filled(kWidth, 2), tapped = filled(3 * kWidth, 3),
             kept = filled(3 * kWidth, 4);
  run_rows(device, std::vector<Token>(kRows - 1), {}, [&] { device.tap({*residual, *delta, *tapped, kWidth}); });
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

struct AttentionShape {
  int heads, kv_heads, head_size, window, length;
  bool normed, adjacent_pairs;
  WeightType reader;
  bool whole_segments = false;
  bool gated = false;  // and not rotated
  bool sinks = false;
  KvType kv_type = KvType::kF16;
};

// Feeds two sequences through attention in steps of any size, on pages that were left full of NaN.
class AttentionRig {
 public:
  AttentionRig(Device& device, const AttentionShape& shape)
      : shape_(shape),
        width_(((shape.gated ? 2 : 1) * shape.heads + 2 * shape.kv_heads) * shape.head_size),
        pages_(pages_for(shape.length)),
        rows_(2 * pages_ * kPageTokens),
        qkv_(device.make_floats(rows_, width_)),
        query_gain_(shape.normed ? floats_of(device, 1, random_floats(shape.head_size, 1)) : nullptr),
        key_gain_(shape.normed ? floats_of(device, 1, random_floats(shape.head_size, 2)) : nullptr),
        sinks_(shape.sinks ? floats_of(device, 1, random_floats(shape.heads, 3)) : nullptr),
        store_(device.make_kv_store({2, shape.kv_heads, shape.head_size, shape.kv_type}, 2 * pages_ + 1)),
        viewer_(device, rows_, shape.heads * shape.head_size, shape.reader) {
    RopeSpec rope{{}, 1.1F, shape.adjacent_pairs};
    for (int j = 0; j < shape.head_size / 2; j++) rope.frequencies.push_back(std::pow(1e4, -2.0 * j / shape.head_size));
    rope_ = device.make_rope(rope, rows_);
    program_ = device.make_program({rows_, rows_, 2, rows_, 1}, [this, &device] {
      device.attention({*qkv_, shape_.heads, query_gain_.get(), key_gain_.get(), 1e-5F, *rope_, *store_, 0, 1,
                        shape_.window, viewer_.operand(), shape_.whole_segments, !shape_.gated, shape_.gated,
                        sinks_.get()});
      viewer_.project();
    });
    for (int sequence = 0; sequence < 2; sequence++) {
      inputs_[sequence] = random_floats(static_cast<size_t>(shape.length) * width_, 7 + sequence);
      for (float& value : inputs_[sequence]) value *= 2;
      if (shape.kv_type == KvType::kQ8_0) vary_blocks(inputs_[sequence]);
    }
  }

  // Each step gives the rows of both sequences, cut to what is left; the last step repeats.
  Results run(const std::vector<std::array<int, 2>>& steps, bool reverse_pages) {
    spoil_pages();
    std::array<std::vector<PageId>, 2> tables;
    for (int i = 0; i < 2 * pages_; i++) tables[i % 2].push_back(reverse_pages ? 2 * pages_ - 1 - i : i);
    std::array<Results, 2> results;
    std::array<int, 2> done{};
    const std::array lengths{shape_.length, std::min(shape_.length, 37)};
    for (size_t step = 0; done != lengths; step++) {
      Batch batch;
      std::vector<int> owners;
      for (int s = 0; s < 2; s++) {
        const int rows = std::min(steps[std::min(step, steps.size() - 1)][s], lengths[s] - done[s]);
        if (rows == 0) continue;
        const int first_row = static_cast<int>(batch.tokens.size());
        std::fill_n(tables[s].begin(), first_visible(done[s], shape_.window) / kPageTokens, kNoPage);
        qkv_->write(
            first_row,
            std::span(inputs_[s]).subspan(static_cast<size_t>(done[s]) * width_, static_cast<size_t>(rows) * width_));
        batch.segments.push_back({first_row, rows, done[s], {tables[s]}});
        batch.tokens.resize(first_row + rows);
        owners.push_back(s);
        done[s] += rows;
      }
      // A GPU replays a small step as a graph when every row is scored.
      batch.scored_rows.resize(batch.tokens.size());
      std::iota(batch.scored_rows.begin(), batch.scored_rows.end(), 0);
      program_->run(batch);
      for (size_t i = 0; i < owners.size(); i++) {
        for (const float value : viewer_.read(batch.segments[i].first_row, batch.segments[i].rows))
          results[owners[i]].push_back(value);
      }
    }
    results[0].insert(results[0].end(), results[1].begin(), results[1].end());
    return results[0];
  }

 private:
  // Blocks of unlike sizes, and some of zeros, show a scale that was taken from the wrong place.
  static void vary_blocks(std::vector<float>& values) {
    for (size_t i = 0; i < values.size(); i++) values[i] *= static_cast<float>(mix_bits(i / kKvBlock + 1) % 8) / 5;
  }

  void spoil_pages() {
    const std::array spare{2 * pages_};
    qkv_->write(0, Results(static_cast<size_t>(kPageTokens) * width_, NAN));
    program_->run({std::vector<Token>(kPageTokens), {{0, kPageTokens, 0, {spare}}}, {}});
    for (PageId page = 0; page < spare[0]; page++) store_->copy_page(spare[0], page);
  }

  AttentionShape shape_;
  int width_, pages_, rows_;
  std::unique_ptr<Floats> qkv_, query_gain_, key_gain_, sinks_;
  std::unique_ptr<KvStore> store_;
  std::unique_ptr<Rope> rope_;
  Viewer viewer_;
  std::unique_ptr<Program> program_;
  std::array<std::vector<float>, 2> inputs_;
};

Results attention_case(Device& device, const AttentionShape& shape) {
  AttentionRig rig(device, shape);
  if (shape.whole_segments) return rig.run({{shape.length - 22, 30}, {16, 7}}, true);
  Results whole = rig.run({{shape.length, shape.length}}, false);
  require_same_bits(rig.run({{shape.length - 22, 1}, {1, 0}, {1, 1}, {2, 3}, {16, 0}, {1, 40}}, true), whole,
                    "the steps");
  return whole;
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
                              const std::vector<int>& counts) {
    double tolerance = 0;
    for (const WeightType type : types) tolerance = std::max(tolerance, product_tolerance(type));
    cases.push_back({"matmul " + name + " of " + std::to_string(columns) + " columns", tolerance,
                     [=](Device& device) { return matmul_case(device, types, columns, counts); }});
  };
  for (const WeightTypeInfo& known : kWeightTypes) {
    const std::string name(known.name);
    const int columns = known.block_values == 256 ? 512 : 288;
    cases.push_back({"embed " + name, 1e-6, [=](Device& device) { return embed_case(device, known.type, columns); }});
    add_matmul(name, {known.type}, columns, thorough ? std::vector{67, 1, 2, 3, 4, 5, 8, 13} : std::vector{67, 1, 13});
    if (thorough) add_matmul(name, {known.type}, known.block_values == 256 ? 2816 : 2848, {3, 1});
  }
  using enum WeightType;
  add_matmul("Q4_K, Q4_K and Q6_K", {Q4_K, Q4_K, Q6_K}, 256, {9, 1});
  if (!thorough) return;
  add_matmul("Q5_0, Q8_0, F16 and Q4_1", {Q5_0, Q8_0, F16, Q4_1}, 96, {150, 1, 20});
  add_matmul("Q4_K and Q8_0", {Q4_K, Q8_0}, 256, {5, 1});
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
                     [type, width](Device& device) { return swiglu_case(device, type, width); }});
  }
  std::vector<AttentionShape> shapes{{3, 1, 64, 0, 70, false, true, Q8_0},
                                     {2, 2, 128, 20, 70, true, false, Q4_K},
                                     {2, 1, 64, 25, 45, true, false, Q8_0, true},
                                     {4, 2, 64, 9, 40, true, false, Q8_0, false, true, true}};
  constexpr KvType kBytes = KvType::kQ8_0;
  if (thorough) {
    shapes.push_back({3, 1, 64, 0, 40, false, true, Q8_0, false, false, false, kBytes});
    shapes.push_back({2, 2, 128, 20, 45, true, false, Q8_0, false, false, false, kBytes});
    shapes.push_back({4, 1, 128, 0, 270, false, true, F16, false, true, false, kBytes});
    shapes.push_back({3, 1, 64, 40, 275, true, false, F16, true, false, true, kBytes});
    shapes.push_back({4, 2, 64, 0, 264, true, false, F16});
    shapes.push_back({5, 1, 128, 100, 530, false, true, F16});
    shapes.push_back({4, 1, 128, 0, 270, true, false, F16, true});
    shapes.push_back({2, 1, 128, 0, 270, true, true, F16, false, true});
    shapes.push_back({3, 1, 64, 11, 275, false, false, F16, false, false, true});
  }
  for (const AttentionShape& shape : shapes) {
    const std::string name = "attention with heads of " + std::to_string(shape.head_size) + " over " +
                             std::to_string(shape.length) + " tokens" + (shape.whole_segments ? " in blocks" : "") +
                             (shape.gated ? ", gated" : "") + (shape.sinks ? ", with sinks" : "") +
                             (shape.kv_type == kBytes ? ", in q8_0" : "");
    cases.push_back({name, kRoundedTolerance, [shape](Device& device) { return attention_case(device, shape); }});
  }
  add_tower_cases(cases, coverage);
  cases.push_back({"tap and copy", 0, tap_case});
  cases.push_back(
      {"norm in place", 1e-5, [=](Device& device) { return normalize_case(device, thorough ? 8480 : 352); }});
  cases.push_back({"capped logits", 1e-5, cap_case});
  add_expert_cases(cases, thorough);
  cases.push_back({"sampling", 1e-5, [](Device& device) { return sampling_case(device, 333, 1); }});
  if (thorough)
    cases.push_back({"sampling of many tokens", 1e-5, [](Device& device) { return sampling_case(device, 9001, 3); }});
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
