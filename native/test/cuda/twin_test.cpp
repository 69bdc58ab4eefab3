// The twin against the device's own products, bit for bit, with every instruction set that this CPU has.
#include "device/cuda/twin/twin.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <sstream>

#include "device/cuda/repack.h"
#include "device/cuda/resources.h"
#include "device/cuda/twin/kernels.h"
#include "device/weights/random_weights.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

using namespace cuda;
using enum WeightType;
using Values = std::vector<float>;

constexpr std::array kTwinTypes{Q4_K, Q5_K, Q6_K, IQ4_XS, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL, MXFP4, FP4};
constexpr float kUntouched = -12345;

// A card's NaN has other bits than a CPU's.
void check_same(std::span<const float> actual, std::span<const float> expected, const std::string& what) {
  CHECK(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); i++) {
    if (std::isnan(expected[i]) ? std::isnan(actual[i])
                                : std::bit_cast<uint32_t>(actual[i]) == std::bit_cast<uint32_t>(expected[i])) {
      continue;
    }
    std::ostringstream message;
    message << std::hexfloat << what << ": result " << i << " is " << actual[i] << ", and the card's " << expected[i];
    throw std::runtime_error(message.str());
  }
}

// FP4 is in no file, so its codes and scales come from a type whose blocks are laid out alike.
MatrixSource random_source(WeightType type, int rows, int columns, uint64_t seed) {
  MatrixSource source = random_matrix(type == FP4 ? Q4_1 : type, rows, columns, seed, 0.1F);
  static_assert(info(FP4).block_bytes == info(Q4_1).block_bytes);
  source.type = type;
  return source;
}

// Row r is filled with the byte `bytes[r]`.
MatrixSource filled_source(WeightType type, int columns, const std::vector<uint8_t>& bytes) {
  return {type, static_cast<int>(bytes.size()), columns, [=](int first, int count, std::byte* out) {
            const size_t size = row_bytes(type, columns);
            for (int row = 0; row < count; row++) std::fill_n(out + row * size, size, std::byte{bytes[first + row]});
          }};
}

// The scales of random weights, with codes that are all alike: in row r, each byte of them is `bytes[r]`.
MatrixSource alike_source(WeightType type, int columns, const std::vector<uint8_t>& bytes) {
  MatrixSource source = random_source(type, static_cast<int>(bytes.size()), columns, 1);
  source.read = [=, read = source.read](int first, int count, std::byte* out) {
    read(first, count, out);
    // A block's floats come first, or in Q6_K last.
    const size_t size = info(type).block_bytes, row_size = row_bytes(type, columns);
    const bool two_halves = type == Q4_K || type == Q5_K || type == Q4_1 || type == Q5_1 || type == FP4;
    const size_t floats = type == MXFP4 ? 1 : (two_halves ? 4 : 2);
    for (size_t at = 0; at < count * row_size; at += size)
      std::fill_n(out + at + (type == Q6_K ? 0 : floats), size - floats, std::byte{bytes[first + at / row_size]});
  };
  return source;
}

// A matrix and its bias, both on the card and in host memory.
class BothSides {
 public:
  BothSides(Device& device, const MatrixSource& source, bool has_bias) : matrix_(device.load_matrix(source)) {
    std::vector<std::byte> rows(source.bytes());
    source.read(0, source.rows, rows.data());
    const size_t strip = strip_bytes(source.type, source.columns) / sizeof(uint4);
    tiles_.resize(strip * ceil_div(source.rows, kTileRows));
    for (int row = 0; row < source.rows; row += kTileRows) {
      repack_strip(source.type, &rows[row * row_bytes(source.type, source.columns)],
                   std::min(kTileRows, source.rows - row), source.columns,
                   reinterpret_cast<std::byte*>(&tiles_[row / kTileRows * strip]));
    }
    if (!has_bias) return;
    biases_ = random_floats(source.rows, source.columns);
    bias_ = device.make_floats(1, source.rows);
    bias_->write(0, biases_);
  }

  [[nodiscard]] Projection on_card() const { return {matrix_.get(), bias_.get()}; }
  [[nodiscard]] TwinMatrix on_host(int experts = 1) const {
    return {reinterpret_cast<const std::byte*>(tiles_.data()), matrix_->type, matrix_->rows / experts, matrix_->columns,
            bias_ ? biases_.data() : nullptr};
  }

 private:
  std::unique_ptr<Matrix> matrix_;
  std::unique_ptr<Floats> bias_;
  std::vector<uint4> tiles_;
  Values biases_;
};

// Rows that the card has rounded, and a copy of them.
class Rounded {
 public:
  Rounded(Device& device, const Values& values, int columns)
      : rows(static_cast<int>(values.size()) / columns),
        operand(device.make_operand(rows, columns, std::array{Q4_K, Q8_0})),
        device_(device) {
    const auto residual = device.make_floats(rows, columns), gain = device.make_floats(1, columns);
    residual->write(0, values);
    gain->write(0, Values(columns, 1));
    results_of(*residual, [&] { device.norm({*residual, nullptr, *gain, 0, *operand, RowSet::kAll, 1, 1, false}); });
    const OperandView view = view_of(*operand, rows, columns);
    coarse_.resize(ceil_div(rows, kTileTokens) * view.blocks), fine_.resize(coarse_.size());
    const Stream stream;
    stream.download(coarse_.data(), view.coarse, std::span(coarse_).size_bytes());
    stream.download(fine_.data(), view.fine, std::span(fine_).size_bytes());
    stream.wait();
  }

  Values results_of(const Floats& output, std::function<void()> operations) const {
    const std::vector<PageId> pages(pages_for(rows), 0);
    const auto program = device_.make_program({rows, 1, 1, rows, 1}, std::move(operations));
    program->run({std::vector<Token>(rows), {{0, rows, 0, {pages}}}, {}});
    Values results(static_cast<size_t>(rows) * output.width);
    output.read(0, results);
    return results;
  }
  [[nodiscard]] TwinInput first(int count) const { return {coarse_.data(), fine_.data(), count}; }

  const int rows;
  const std::unique_ptr<Operand> operand;

 private:
  Device& device_;
  std::vector<CoarseInput> coarse_;
  std::vector<FineInput> fine_;
};

void run(Twin& twin, const TwinJob& job) { twin.start(job), twin.wait(); }

template <class Body>
void with_each_twin(const Body& body) {
  ThreadPool pool(2);
  for (const TwinKernels* kernels : supported_twin_kernels()) {
    Twin twin(pool, *kernels);
    body(twin, std::string(" with ") + kernels->name);
  }
}

std::string name_of(const MatrixSource& source) {
  return std::string(info(source.type).name) + " of " + std::to_string(source.columns) + " columns";
}

// The twin takes the first token, the first two, and all. Every second part has a bias. Returns the card's results.
Values check_dense(Device& device, const std::vector<MatrixSource>& sources, const Values& values) {
  const Rounded input(device, values, sources[0].columns);
  std::vector<BothSides> matrices;
  std::vector<Projection> parts;
  DenseJob job{};
  size_t width = 0;
  for (size_t i = 0; i < sources.size(); width += sources[i++].rows) {
    matrices.emplace_back(device, sources[i], i % 2 == 1);
    parts.push_back(matrices[i].on_card()), job.parts[i] = matrices[i].on_host();
  }
  const auto output = device.make_floats(input.rows, static_cast<int>(width));
  Values expected = input.results_of(*output, [&] { device.matmul({parts, *input.operand, *output}); });
  with_each_twin([&](Twin& twin, const std::string& with) {
    for (const int rows : {1, 2, input.rows}) {
      Values actual(expected.size() + kTileRows, kUntouched), wanted = actual;
      std::copy_n(expected.begin(), rows * width, wanted.begin());
      job.input = input.first(rows), job.output = actual.data();
      run(twin, job);
      check_same(actual, wanted, name_of(sources[0]) + with + " on " + std::to_string(rows) + " rows");
    }
  });
  return expected;
}

struct ExpertsCase {
  WeightType gate, up, down;
  int width, expert_width;
  Activation activation = Activation::kSilu;
  SwigluClamp clamp{};
  bool biases = false;
};

// The card runs one choice of each row at a time, whose share is then 1. Returns its results.
Values check_experts(Device& device, const ExpertsCase& c, const Values& values) {
  constexpr int kExperts = 4, kUsed = 2;
  const BothSides gate(device, random_source(c.gate, kExperts * c.expert_width, c.width, 1), c.biases);
  const BothSides up(device, random_source(c.up, kExperts * c.expert_width, c.width, 2), c.biases);
  const BothSides down(device, random_source(c.down, kExperts * c.width, c.expert_width, 3), c.biases);
  const Rounded input(device, values, c.width);
  const auto space = device.make_expert_space({{kExperts, 1, false, c.clamp, c.activation}, c.width, c.expert_width},
                                              input.rows, std::array{c.gate, c.up}, std::array{c.down});
  const auto scores = device.make_floats(input.rows, kExperts), output = device.make_floats(input.rows, c.width);
  // Expert 3 has a choice of every row, expert 1 a single one, and expert 0 none. The card keeps some for itself.
  std::vector<int> experts(input.rows * kUsed);
  for (int row = 0; row < input.rows; row++) experts[kUsed * row] = 3, experts[kUsed * row + 1] = row % 3 == 2 ? -1 : 2;
  experts[1] = 1;

  Values expected(experts.size() * c.width, kUntouched);
  for (int choice = 0; choice < kUsed; choice++) {
    Values picks(input.rows * kExperts);
    for (int row = 0; row < input.rows; row++) picks[row * kExperts + std::max(experts[kUsed * row + choice], 0)] = 1;
    scores->write(0, picks);
    const Values results = input.results_of(*output, [&] {
      device.experts({*scores, *input.operand, gate.on_card(), up.on_card(), down.on_card(), *space, *output});
    });
    for (int row = 0; row < input.rows; row++) {
      const int at = kUsed * row + choice;
      if (experts[at] >= 0) std::copy_n(&results[row * c.width], c.width, &expected[at * c.width]);
    }
  }
  with_each_twin([&](Twin& twin, const std::string& with) {
    Values actual(expected.size(), kUntouched);
    run(twin, ExpertsJob{gate.on_host(kExperts), up.on_host(kExperts), down.on_host(kExperts), input.first(input.rows),
                         kUsed, c.activation, c.clamp, experts.data(), actual.data()});
    check_same(actual, expected, "experts of " + std::string(info(c.down).name) + with);
    const size_t bytes = c.expert_width / kTileRows * (strip_bytes(c.gate, c.width) + strip_bytes(c.up, c.width)) +
                         c.width / kTileRows * strip_bytes(c.down, c.expert_width);
    CHECK(twin.read_bytes() == 3 * bytes);
  });
  return expected;
}

// Rows 0 and 1 have the codes 127 and -127 alone. Then come rows of each size, and two with an infinity and a NaN.
Values extreme_rows(int columns) {
  Values values(columns, 1);
  values.resize(2 * columns, -1);
  for (const float size : {0.F, 1e-42F, 0.9e-30F, 2e-30F, 300.F, 1e20F, 3e38F, 1.F, 1.F}) {
    for (const float value : random_floats(columns, values.size())) values.push_back(value * size);
  }
  values.end()[-columns - 1] = -std::numeric_limits<float>::infinity();
  values.end()[-columns] = NAN;
  return values;
}

bool all_finite(const Values& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

bool all_nan(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isnan(value); });
}

}  // namespace

TEST(cuda_twin_has_the_cards_bits_for_every_type_and_length_of_row) {
  const auto device = open_test_device();
  for (const WeightType type : kTwinTypes) {
    // Blocks of 32 end in a padded tile.
    const int short_of = input_form(type) == InputForm::kFine ? 32 : 0;
    for (const auto& [columns, tokens] : {std::pair{kBlock - 7 * short_of, 2},
                                          {3 * kBlock - 2 * short_of, 19},
                                          {8 * kBlock, 2},
                                          {19 * kBlock - 3 * short_of, 3}}) {
      const Values values = random_floats(static_cast<size_t>(tokens) * columns, columns);
      CHECK(all_finite(
          check_dense(*device, {random_source(type, 21, columns, 1), random_source(type, 27, columns, 2)}, values)));
    }
  }
}

TEST(cuda_twin_has_the_cards_bits_for_parts_of_unlike_types_and_many_tasks) {
  const auto device = open_test_device();
  check_dense(*device,
              {random_source(Q8_0, 5, 512, 1), random_source(Q4_K, 150, 512, 2), random_source(Q6_K, 16, 512, 3),
               random_source(MXFP4, 70, 512, 4)},
              random_floats(size_t{33} * 512, 5));
  check_dense(*device, {random_source(Q4_K, 16, 256, 1), random_source(Q5_0, 16, 256, 2)},
              random_floats(size_t{256} * 256, 6));
}

// Each byte as every code and every scale gives the largest sums, and scales that are subnormal, infinite and NaN.
TEST(cuda_twin_has_the_cards_bits_for_extreme_weights_and_inputs) {
  const auto device = open_test_device();
  const std::vector<uint8_t> bytes{0,    1,    2,    0x0f, 0x20, 0x3f, 0x77, 0x7b,
                                   0x7c, 0x7f, 0x80, 0x88, 0xf0, 0xf7, 0xfb, 0xff};
  for (const WeightType type : kTwinTypes) {
    const Values results = check_dense(
        *device, {filled_source(type, 512, bytes), random_source(type, 16, 512, 1), alike_source(type, 512, bytes)},
        extreme_rows(512));
    CHECK(all_nan(std::span(results).last(results.size() / 11 * 2)));
  }
}

TEST(cuda_twin_has_the_cards_bits_for_experts) {
  const auto device = open_test_device();
  const auto check = [&](const ExpertsCase& c, int rows) {
    Values values = random_floats(static_cast<size_t>(rows) * c.width, rows);
    for (float& value : values) value *= 4;
    CHECK(all_finite(check_experts(*device, c, values)));
  };
  check({Q4_K, Q4_K, Q6_K, 256, 512}, 3);
  // Rounding hides the last bits of all but a block's largest value, so the GLU needs many short blocks.
  check({Q4_1, Q5_0, Q8_0, 32, 512}, 8);
  check({Q5_K, Q8_0, Q5_1, 256, 288, Activation::kGelu}, 2);
  check({MXFP4, MXFP4, MXFP4, 96, 160, Activation::kSilu, {1.5F, 1.702F}, true}, 19);
  check({Q4_0, IQ4_NL, IQ4_XS, 32, 256, Activation::kGelu, {}, true}, 2);
}

TEST(cuda_twin_has_the_cards_bits_for_experts_with_extreme_inputs) {
  const auto device = open_test_device();
  for (const ExpertsCase& c :
       {ExpertsCase{Q8_0, Q8_0, Q4_K, 32, 256}, ExpertsCase{Q8_0, Q8_0, Q4_1, 32, 64, Activation::kGelu},
        ExpertsCase{Q8_0, Q8_0, Q8_0, 32, 64, Activation::kSilu, {7, 1.702F}}}) {
    const Values results = check_experts(*device, c, extreme_rows(c.width));
    CHECK(all_nan(std::span(results).last(4 * c.width)));
  }
}

TEST(cuda_twin_runs_its_types_and_gives_nan_for_others) {
  const bool fast = supported_twin_kernels().front()->fast;
  for (const WeightTypeInfo& type : kWeightTypes)
    CHECK(Twin::runs(type.type) == (fast && std::ranges::count(kTwinTypes, type.type) > 0));

  ThreadPool pool(2);
  Twin twin(pool);
  const CoarseInput coarse{};
  const std::vector<uint4> tiles(strip_bytes(F32, kBlock) / sizeof(uint4));
  const auto matrix = [&](WeightType type) {
    return TwinMatrix{reinterpret_cast<const std::byte*>(tiles.data()), type, 16, kBlock};
  };
  const auto dense = [&](WeightType type) {
    Values output(32, kUntouched);
    run(twin, DenseJob{{matrix(type)}, {&coarse, nullptr, 2}, output.data()});
    return output;
  };
  // The input lacks the form that Q8_0 reads.
  for (const WeightType type : {F32, IQ2_S, Q8_0}) CHECK(all_nan(dense(type)));
  CHECK(dense(Q4_K) == Values(32, 0));

  Values results(32, kUntouched);
  const std::array experts{-1, 0};
  run(twin, ExpertsJob{matrix(Q4_K),
                       matrix(IQ2_S),
                       matrix(Q4_K),
                       {&coarse, nullptr, 1},
                       2,
                       Activation::kSilu,
                       {},
                       experts.data(),
                       results.data()});
  CHECK(results[15] == kUntouched && all_nan(std::span(results).last(16)));
}

TEST(cuda_twin_wakes_for_each_job_after_any_pause) {
  ThreadPool pool(2);
  Twin twin(pool);
  const CoarseInput coarse{};
  const std::vector<uint4> tiles(strip_bytes(Q4_K, kBlock) / sizeof(uint4));
  std::mt19937 random(1);  // NOLINT(cert-msc*): the same pauses in every run
  for (int i = 0; i < 100; i++) {
    Values output(16, kUntouched);
    // Half of the pauses outlast the spinning.
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    run(twin, DenseJob{{TwinMatrix{reinterpret_cast<const std::byte*>(tiles.data()), Q4_K, 16, kBlock}},
                       {&coarse, nullptr, 1},
                       output.data()});
    CHECK(output == Values(16, 0));
  }
}

}  // namespace rekindle::test
