#include "device/cases/op_cases.h"
#include "device/cpu/cpu_device.h"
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

}  // namespace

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
