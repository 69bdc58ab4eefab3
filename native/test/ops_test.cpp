#include <cmath>
#include <functional>
#include <numeric>

#include "device/cases/op_cases.h"
#include "device/cpu/cpu_device.h"
#include "device/half.h"
#include "device/sampling.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

void check_table(Device& device) {
  for (const OpCase& op_case : op_cases(Coverage::kThorough)) check_case(device, op_case);
}

std::vector<const cpu::Kernels*> tuned_kernels() {
  if (cpu::supported_kernels().empty()) skip("this build or this CPU has no tuned kernels");
  return cpu::supported_kernels();
}

using Entries = std::function<float(int row, int column)>;

// The error of a kernel's attention of one query over a whole chunk, against sums in doubles.
double attention_error(const cpu::Kernels& kernels, int size, const Entries& query, const Entries& key,
                       const Entries& value) {
  constexpr int kSlots = cpu::kChunkTokens;
  const auto rounded = [](float number) { return half_to_float(float_to_half(number)); };
  std::vector<uint16_t> pages(size_t{2} * size * kSlots);
  std::vector<float> queries(size), sums(size);
  std::vector<double> scores(kSlots), expected(size);
  for (int d = 0; d < size; d++) queries[d] = query(0, d);
  for (int slot = 0; slot < kSlots; slot++) {
    uint16_t* page = &pages[slot / kPageTokens * 2 * size * kPageTokens];
    for (int d = 0; d < size; d++) {
      page[d * kPageTokens + slot % kPageTokens] = float_to_half(key(slot, d));
      page[(kPageTokens + slot % kPageTokens) * size + d] = float_to_half(value(slot, d));
      scores[slot] += static_cast<double>(queries[d]) * rounded(key(slot, d));
    }
  }
  const double peak = std::ranges::max(scores);
  double weight = 0, error = 0, magnitude = 0;
  for (int slot = 0; slot < kSlots; slot++) {
    const double share = std::exp2(scores[slot] - peak);
    weight += share;
    for (int d = 0; d < size; d++) expected[d] += share * rounded(value(slot, d));
  }
  std::vector<PageId> table(kSlots / kPageTokens);
  std::iota(table.begin(), table.end(), 0);
  const int position = kSlots - 1;
  cpu::SoftmaxPart part;
  kernels.attend({queries.data(), &position, 1, size, 0, 0, table.data(), reinterpret_cast<std::byte*>(pages.data()),
                  size_t{4} * size * kPageTokens, sums.data(), &part});
  if (std::isnan(sums[0] / part.weight)) return NAN;
  for (int d = 0; d < size; d++) {
    error += std::pow(sums[d] / part.weight - expected[d] / weight, 2);
    magnitude += std::pow(expected[d] / weight, 2);
  }
  // Only the kernel's own NaN is passed on.
  return std::isnan(error) ? 1 : std::sqrt(error / magnitude);
}

}  // namespace

TEST(cpu_attention_holds_for_extreme_keys_and_values) {
  const auto noise = [](float scale, uint64_t seed) -> Entries {
    return [=](int row, int column) {
      return scale * (static_cast<float>(mix_bits(seed << 32 | row << 16 | column) % 2001) / 1000 - 1);
    };
  };
  const auto constant = [](float value) -> Entries { return [=](int /*row*/, int /*column*/) { return value; }; };
  const auto with = [](const Entries& entries, int at_row, int at_column, float other) -> Entries {
    return [=](int row, int column) {
      return (at_row < 0 || row == at_row) && (at_column < 0 || column == at_column) ? other : entries(row, column);
    };
  };
  for (const cpu::Kernels* kernels : tuned_kernels()) {
    for (const int size : {32, 80, 128, 512}) {
      const auto error = [&](const Entries& query, const Entries& key, const Entries& value) {
        return attention_error(*kernels, size, query, key, value);
      };
      const Entries query = noise(3 / std::sqrt(static_cast<float>(size)), 1), key = noise(2, 2), value = noise(1, 3);
      CHECK(error(query, key, value) < 1e-3);
      // Every product is as large as it can be, and of one sign. The key of zeros loses unless the others overflow.
      CHECK(error(constant(1e-3F), with(constant(65504), 7, -1, 0), with(constant(-65504), 7, -1, 1)) < 1e-3);
      CHECK(error(constant(0), noise(1e-6F, 4), with(noise(1e-6F, 5), 9, -1, 0)) < 1e-3);
      // Real keys have channels far larger than the rest, and a few positions have far larger values.
      CHECK(error(with(query, -1, 5, 0.01F), with(key, -1, 5, 100), with(value, 40, -1, 300)) < 1e-2);
      CHECK(std::isnan(error(with(query, 0, 3, NAN), key, value)));
      CHECK(std::isnan(error(query, with(key, 100, 3, NAN), value)));
      CHECK(std::isnan(error(query, key, with(value, 100, 0, NAN))));
    }
  }
}

TEST(device_agrees_with_the_reference) { check_table(*open_test_device()); }

TEST(cpu_kernels_of_every_supported_set_agree_with_the_reference) {
  for (const cpu::Kernels* kernels : tuned_kernels()) {
    for (const int threads : {1, 3}) check_table(*cpu::open_cpu_device(*kernels, threads));
  }
}

TEST(cpu_paired_and_i8mm_products_have_the_bits_of_plain_ones) {
  const std::vector<const cpu::Kernels*> sets = tuned_kernels();
  // Only AVX-512 and NEON come in two forms, and those two are first.
  const std::string_view first = sets[0]->name;
  if (sets.size() < 2 || !(first.starts_with("avx512") || first == "neon-i8mm"))
    skip("this CPU has neither AVX-512 VNNI nor i8mm");
  const auto one = cpu::open_cpu_device(*sets[0], 1), other = cpu::open_cpu_device(*sets[1], 1);
  for (const OpCase& op_case : op_cases(Coverage::kThorough)) {
    if (op_case.name.starts_with("matmul")) CHECK(op_case.run(*one) == op_case.run(*other));
  }
}

TEST(cpu_self_check_notices_a_wrong_kernel) {
  for (const cpu::Kernels* kernels : tuned_kernels()) {
    cpu::Kernels wrong = *kernels;
    wrong.products[static_cast<size_t>(WeightType::IQ4_NL)] = wrong.products[static_cast<size_t>(WeightType::Q4_0)];
    CHECK(error_of([&] { self_check(*cpu::open_cpu_device(wrong, 1)); }).find("matmul IQ4_NL") != std::string::npos);
  }
}

}  // namespace rekindle::test
