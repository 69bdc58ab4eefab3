// The device's sampler, with HostSampler as the oracle.
#include <algorithm>
#include <array>
#include <cmath>

#include "device/weights/random_weights.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

void check_agreement(const Sample& actual, const Sample& expected, float tolerance) {
  const auto agree = [&](const Candidate& a, const Candidate& b) {
    return a.token == b.token && std::abs(a.logprob - b.logprob) <= tolerance;
  };
  CHECK(agree(actual.chosen, expected.chosen));
  CHECK(std::ranges::equal(actual.alternatives, expected.alternatives, agree));
}

void check_rows(Device& device, const std::vector<float>& values, const std::vector<SampleRequest>& requests) {
  const size_t width = values.size() / requests.size();
  const auto logits = device.make_floats(static_cast<int>(requests.size()), static_cast<int>(width));
  logits->write(0, values);
  const std::vector<Sample> samples = device.sample(*logits, requests);
  HostSampler oracle;
  for (size_t row = 0; row < requests.size(); row++) {
    const std::span<const float> own = std::span(values).subspan(row * width, width);
    check_agreement(samples[row], oracle.sample(own, requests[row]), 1e-4F);
    if (row % 8 != 7) continue;
    logits->write(0, own);
    check_agreement(device.sample(*logits, {&requests[row], 1})[0], samples[row], 0);
  }
}

}  // namespace

TEST(cuda_sampler_agrees_on_mixed_settings_and_equal_logits) {
  const auto device = open_test_device();
  for (const auto& [width, rows] : {std::pair{7, 40}, {700, 200}, {20011, 16}}) {
    std::vector<float> values = random_floats(static_cast<size_t>(rows) * width, width);
    // Every other row has only a few different values, and both zeros among them.
    for (size_t i = 0; i < values.size(); i++)
      values[i] = i / width % 2 == 0 ? 6 * values[i] : std::round(4 * values[i]);
    std::vector<uint32_t> mask((width + 31) / 32);
    for (size_t i = 0; i < mask.size(); i++) mask[i] = static_cast<uint32_t>((mix_bits(i) | 2) & ~1U);
    const std::vector<LogitAdjustment> adjustments{{0, 1, 100}, {1, 1.5F, 2}, {4, 0.5F, -100}, {5, 2, 0}};

    std::vector<SampleRequest> requests;
    uint64_t draws = width;
    const auto pick = [&]<class T>(std::initializer_list<T> choices) {
      return choices.begin()[mix_bits(++draws) % choices.size()];
    };
    for (int row = 0; row < rows; row++) {
      const bool masked = pick({false, false, true});
      requests.push_back({.token_count = width - pick({0, 1}),
                          .temperature = pick({0.F, 1e-4F, 0.6F, 1.F, 1.F, 2.F}),
                          .top_k = pick({0, 0, 1, 3, 50, 500, 1500}),
                          .top_p = pick({1.F, 1.F, 0.93F, 0.47F, 0.F}),
                          .min_p = pick({0.F, 0.F, 0.1F, 1.F}),
                          .seed = draws,
                          .position = row,
                          // Only the mask can forbid the token with the huge bias.
                          .adjustments = std::span(adjustments).subspan(masked ? 0 : pick({1, 4})),
                          .mask = masked ? std::span<const uint32_t>(mask) : std::span<const uint32_t>(),
                          .alternatives = pick({-1, -1, 0, 2, kMaxAlternatives})});
    }
    check_rows(*device, values, requests);
  }
}

TEST(cuda_sampler_takes_requests_that_do_not_fit_in_one_copy) {
  constexpr int kWidth = 300, kRows = 8;
  std::vector<std::vector<LogitAdjustment>> lists(kRows);
  std::vector<SampleRequest> requests;
  for (int row = 0; row < kRows; row++) {
    for (Token token = 0; token < kWidth; token++) lists[row].push_back({token, 1.5F, token == 7 * row ? 9.F : 0.F});
    requests.push_back({.token_count = kWidth, .adjustments = lists[row]});
  }
  check_rows(*open_test_device(), random_floats(size_t{kRows} * kWidth, 1), requests);
}

TEST(cuda_sampler_chooses_nothing_from_broken_logits_or_an_empty_mask) {
  constexpr int kWidth = 200;
  std::vector<float> values = random_floats(size_t{4} * kWidth, 1);
  values[150] = NAN, values[kWidth + 3] = INFINITY, values[2 * kWidth + 199] = -INFINITY;
  const std::array<uint32_t, 7> nothing{};
  std::vector<SampleRequest> requests(4, {.token_count = kWidth, .temperature = 1, .alternatives = 2});
  requests[1].forced = 5, requests[3].mask = nothing;
  const auto device = open_test_device();
  const auto logits = device->make_floats(4, kWidth);
  logits->write(0, values);
  for (const Sample& sample : device->sample(*logits, requests))
    CHECK(sample.chosen.token < 0 && sample.alternatives.empty());
}

}  // namespace rekindle::test
