// Pins the logits of tiny models, which saved KV relies on. A change needs a new kArithmeticVersion.
#include <array>
#include <cstdio>

#include "device/cuda/open.h"
#include "engine/cache/digest.h"
#include "test/cuda/emulated/changed_card.h"
#include "test/harness.h"
#include "test/random_model.h"

namespace rekindle::test {
namespace {

// Each step gives the rows of two sequences. The last rows of each, up to 32, are scored.
uint64_t digest_of_steps(const CudaSwitches& switches, const Value& spec, KvType kv_type,
                         const std::vector<std::array<int, 2>>& steps) {
  const auto device = open_cuda_device({.switches = switches});
  const LoadedModel model = load_model(*device, spec, {.kv_bytes = size_t{8} << 20, .kv_type = kv_type});
  std::array<std::vector<PageId>, 2> tables;
  for (PageId page = 0; page < 2 * pages_for(model.network->shape().limits.context); page++)
    tables[page % 2].push_back(page);
  std::array<int, 2> done{};
  std::vector<float> logits;
  for (const std::array<int, 2>& rows : steps) {
    Batch batch;
    for (int s = 0; s < 2; s++) {
      if (rows[s] == 0) continue;
      const int first_row = static_cast<int>(batch.tokens.size());
      batch.segments.push_back({first_row, rows[s], done[s],
                                std::vector<std::span<const PageId>>(model.network->shape().groups.size(), tables[s])});
      for (const Token token : random_tokens(rows[s], vocabulary_of(spec), done[s] + s)) batch.tokens.push_back(token);
      for (int row = std::max(rows[s] - 32, 0); row < rows[s]; row++) batch.scored_rows.push_back(first_row + row);
      done[s] += rows[s];
    }
    model.network->forward(batch);
    for (int row = 0; row < std::ssize(batch.scored_rows); row++) {
      for (const float logit : model.network->logits(row)) logits.push_back(logit);
    }
  }
  return checksum(std::as_bytes(std::span(logits)));
}

void check_digest(uint64_t actual, uint64_t expected) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "0x%016llx", static_cast<unsigned long long>(actual));
  if (actual != expected) throw std::runtime_error(std::string("the digest is now ") + text.data());
}

void check_attention_on(int multiprocessors, const CudaSwitches& switches = CudaOptions().switches) {
  const ChangedCard card;
  card->multiprocessors = multiprocessors;
  const std::vector<std::array<int, 2>> steps{{470, 0}, {100, 3}, {200, 70}, {32, 32}, {16, 1}, {1, 0}, {50, 0}};
  const Value gated = random_model({2, 64, 64, 4, 1, 64, 32, 1024, 300, false, true, false, 2, true, true}, "Q8_0");
  const Value plain = random_model({1, 64, 64, 2, 2, 128, 32, 1024}, "Q8_0");
  check_digest(digest_of_steps(switches, gated, KvType::kF16, steps), 0x13c8a478831d6a30);
  check_digest(digest_of_steps(switches, plain, KvType::kQ8_0, steps), 0xd225d11966eb07aa);
}

void check_products(const CudaSwitches& switches = CudaOptions().switches) {
  const std::vector<std::array<int, 2>> steps{{70, 0}, {20, 20}, {9, 0}, {1, 0}};
  const auto digest = [&](const ModelShape& shape, const char* weights) {
    return digest_of_steps(switches, random_model(shape, weights), KvType::kF16, steps);
  };
  const Routing routing{4, 2, false, {1, 1.7F}};
  check_digest(digest({1, 256, 256, 4, 1, 64, 32, 128}, "Q4_K_M"), 0xcaf58acdadb8ae66);
  check_digest(digest({1, 64, 64, 1, 1, 64, 32, 128, 0, true}, "BF16"), 0x6ccd1bb0cfe95ee2);
  check_digest(digest({1, 64, 32, 1, 1, 64, 32, 128, 0, true, false, false, 2, false, true, routing}, "MXFP4_MOE"),
               0x83054b1768c893c8);
}

}  // namespace

TEST(cuda_attention_keeps_its_released_bits_on_2_multiprocessors) { check_attention_on(2); }
TEST(cuda_attention_keeps_its_released_bits_on_48_multiprocessors) { check_attention_on(48); }
TEST(cuda_attention_keeps_its_released_bits_on_132_multiprocessors) { check_attention_on(132); }
TEST(cuda_attention_keeps_its_released_bits_when_a_long_turn_takes_rounds) {
  const ChangedCard card;
  int carries = 0;
  card->on_launch = [&](const emulator::Launch& launch) {
    carries += launch.kernel.name.find("carry_kernel") != std::string::npos;
  };
  // On this chip only the turn of 200 rows does.
  check_attention_on(12);
  CHECK(carries > 0);
}

TEST(cuda_products_and_experts_keep_their_released_bits) { check_products(); }

TEST(cuda_switches_change_no_bit) {
  check_attention_on(2, {});
  check_products({});
}

}  // namespace rekindle::test
