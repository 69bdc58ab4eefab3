#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "device/weights/blocks.h"
#include "device/weights/random_weights.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

void run_once(Device& device, std::vector<Token> tokens, std::function<void()> operations) {
  const int rows = static_cast<int>(tokens.size());
  const std::vector<PageId> pages(pages_for(rows), 0);
  device.make_program({rows, 1, 1, rows, 1}, std::move(operations))
      ->run({std::move(tokens), {{0, rows, 0, {pages}}}, {}});
}

// The FNV-1a hash of a seeded product's bytes.
template <class Block>
uint32_t product_digest(Device& device, WeightType type, int columns, std::mt19937& random) {
  constexpr int kRows = 256, kTokens = 67;
  std::vector<Block> blocks(columns);
  for (Block& block : blocks) {
    for (size_t i = 0; i < sizeof block; i++) reinterpret_cast<uint8_t*>(&block)[i] = static_cast<uint8_t>(random());
    if constexpr (std::is_same_v<Block, BlockQ4_K>) {
      block.header.d = 0x0600 + random() % 256;
      block.header.dmin = block.header.d + 0x0bb0;
    } else {
      block.d = 0x00e0 + random() % 64;
    }
  }
  std::vector<float> input(static_cast<size_t>(kTokens) * columns);
  for (int i = 0; i < std::ssize(input); i++) {
    const float value = static_cast<float>(static_cast<int>(random() % 2001) - 1000) / 1000;
    input[i] = i % 256 == 0 || i < columns ? -127 : std::round(127 * value);
  }

  const auto matrix =
      device.load_matrix({type, kRows, columns, [&](int first, int count, std::byte* out) {
                            std::memcpy(out, &blocks[first * columns / 256], count * row_bytes(type, columns));
                          }});
  const auto residual = device.make_floats(kTokens, columns), gain = device.make_floats(1, columns);
  const auto operand = device.make_operand(kTokens, columns, std::array{type});
  const auto output = device.make_floats(kTokens, kRows);
  residual->write(0, input);
  gain->write(0, std::vector<float>(columns, 1));
  run_once(device, std::vector<Token>(kTokens), [&] {
    device.norm({*residual, nullptr, *gain, 1e-5F, *operand});
    device.matmul({std::array{Projection{matrix.get(), nullptr}}, *operand, *output});
  });
  std::vector<float> results(size_t{kTokens} * kRows);
  output->read(0, results);
  uint32_t digest = 2166136261;
  for (const std::byte byte : std::as_bytes(std::span(results)))
    digest = (digest ^ static_cast<uint8_t>(byte)) * 16777619;
  return digest;
}

}  // namespace

// An H100 gave these digests for the same instructions, operand layouts and order of additions. They are what ties
// the emulator to a card, so a change to them needs a new run on one.
TEST(cuda_products_have_the_bits_that_a_card_gave) {
  const auto device = open_test_device();
  std::mt19937 random(7);  // NOLINT(cert-msc*): the digests depend on the seed
  CHECK(product_digest<BlockQ4_K>(*device, WeightType::Q4_K, 3 * 256, random) == 0x9e7dadfa);
  CHECK(product_digest<BlockQ4_K>(*device, WeightType::Q4_K, 26 * 256, random) == 0x85d94904);
  CHECK(product_digest<BlockQ6_K>(*device, WeightType::Q6_K, 3 * 256, random) == 0x20e03bb1);
  CHECK(product_digest<BlockQ6_K>(*device, WeightType::Q6_K, 26 * 256, random) == 0xc831d54c);
}

TEST(cuda_uploads_a_matrix_in_pieces_on_several_threads) {
  constexpr int kRows = 7001, kColumns = 1056;
  const auto device = open_test_device(3);
  MatrixSource source = random_matrix(WeightType::Q8_0, kRows, kColumns, 1, 0.1F);
  const auto matrix = device->load_matrix(source);
  std::vector<Token> tokens{kRows - 1};
  for (Token token = 0; token < kRows; token += 193) tokens.push_back(token);
  const auto output = device->make_floats(static_cast<int>(tokens.size()), kColumns);
  run_once(*device, tokens, [&] { device->embed(*matrix, 1, *output); });
  for (int row = 0; row < output->rows; row++) {
    std::vector<std::byte> stored(row_bytes(source.type, kColumns));
    std::vector<float> expected(kColumns), actual(kColumns);
    source.read(tokens[row], 1, stored.data());
    dequantize(source.type, stored.data(), expected);
    output->read(row, actual);
    CHECK(actual == expected);
  }

  source.read = [read = source.read](int first, int count, std::byte* out) {
    if (first > kRows / 2) throw std::runtime_error("the file is cut short");
    read(first, count, out);
  };
  CHECK(error_of([&] { device->load_matrix(source); }) == "the file is cut short");
}

TEST(cuda_names_a_head_size_that_it_cannot_run) {
  const Support support = open_test_device()->supports(KvShape{1, 1, 80});
  CHECK(!support && support.lack.ends_with("and these are of size 80: pass --device cpu"));
}

}  // namespace rekindle::test
