#include "test/cuda/steps.h"

#include <array>
#include <thread>

#include "device/weights/random_weights.h"

namespace rekindle::test {
namespace {

// The last 40 rows of sequences of 280, 60 and 40 tokens, each read alone, in large steps and with no graph.
Logits plain_logits() {
  Stepper stepper(false);
  Logits logits;
  stepper.read({240});
  stepper.read({0, 20});
  for (const std::vector<int>& rows : {std::vector{40}, {0, 40}, {0, 0, 40}}) stepper.score(rows, logits);
  return logits;
}

void check_same(const Logits& actual, const Logits& expected) {
  for (int s = 0; s < Stepper::kSequences; s++) CHECK(same_bits(actual[s], expected[s]));
}

}  // namespace

TEST(cuda_graphs_serve_drafts_of_several_sequences) {
  Stepper stepper(true);
  Logits logits;
  stepper.read({240, 20});
  // Shapes recur with other positions, most are padded, and the first sequence enters its second chunk.
  const std::vector<std::vector<int>> steps{{1, 1, 1}, {1, 0, 0}, {0, 0, 1}, {3, 1, 2}, {2, 3, 2},    {1, 1, 1},
                                            {5, 0, 0}, {7, 0, 0}, {1, 2, 0}, {0, 2, 1}, {16, 17, 16}, {3, 13, 16}};
  for (const std::vector<int>& rows : steps) stepper.score(rows, logits);
  CHECK(stepper.device().graph_captures() > 0 && stepper.device().take_warnings().empty());
  check_same(logits, plain_logits());
}

TEST(cuda_steps_queue_up_without_a_wait_from_another_thread) {
  Stepper stepper(true);
  Logits logits;
  std::string error;
  std::thread([&] {
    error = error_of([&] {
      for (int step = 0; step < 4; step++) stepper.read({60, 5});
      for (const std::vector<int>& rows : {std::vector{20, 20, 20}, {20, 20, 20}}) stepper.score(rows, logits);
    });
  }).join();
  CHECK(error.empty());
  check_same(logits, plain_logits());
}

TEST(cuda_reads_more_pages_than_its_buffer_holds_while_they_are_overwritten) {
  constexpr int kPages = 20;
  const auto device = open_test_device();
  const auto store = device->make_kv_store({2, 1, 64}, kPages);
  const size_t size = store->page_bytes();
  device->prepare_for({.sampled_rows = 1, .vocabulary = 1, .page_bytes = size, .step_pages = 6});
  const std::vector<float> written = random_floats(kPages * size / sizeof(float), 1);
  std::vector<float> read(written.size());
  for (PageId page = 0; page < kPages; page++)
    store->write_page(page, std::as_bytes(std::span(written)).data() + page * size);
  for (PageId page = 0; page < kPages; page++) {
    store->read_page(page, std::as_writable_bytes(std::span(read)).data() + page * size);
    store->copy_page(kPages - 1, page);
  }
  device->finish_page_reads();
  CHECK(same_bits(read, written));
}

TEST(cuda_refuses_ids_that_a_graph_would_follow_out_of_bounds) {
  Stepper stepper(true);
  Logits logits;
  for (int step = 0; step < 2; step++) stepper.score({1}, logits);
  const Batch good = stepper.next({1}, true);
  const auto refusal = [&](Token token, PageId page) {
    Batch batch = good;
    const std::array table{page};
    batch.tokens[0] = token, batch.segments[0].page_tables[1] = table;
    return error_of([&] { stepper.network().forward(batch); });
  };
  CHECK(refusal(Stepper::kVocabulary, 0).ends_with("a token has no embedding"));
  CHECK(refusal(0, 1 << 20).ends_with("a page is outside the store"));
  CHECK(refusal(0, kNoPage).ends_with("a row has no page to be stored in"));
  CHECK(refusal(0, 0).empty());
}

// 64 or 100 rows at this depth fill a real chip, and take their chunks in rounds. One row takes them all at once.
TEST(cuda_attention_keeps_its_bits_when_it_takes_chunks_in_rounds) {
  constexpr int kDepth = 180 * 256, kRows = 100, kHead = 64;
  const auto device = open_test_device();
  const auto qkv = device->make_floats(kRows, 3 * kHead), output = device->make_floats(kRows, 16);
  const auto matrix = device->load_matrix(random_matrix(WeightType::F16, 16, kHead, 1, 0.1F));
  const auto operand = device->make_operand(kRows, kHead, std::array{WeightType::F16});
  const auto rope = device->make_rope({std::vector(kHead / 2, 1e-3)}, kDepth + kRows);
  const auto store = device->make_kv_store({1, 1, kHead}, 6);
  const auto program = device->make_program({kRows, 1, 1, kDepth + kRows, 1, 1, kHead}, [&] {
    device->store_kv({*qkv, 1, {*store, 0, 0}, rope.get()});
    device->attend({*qkv, 1, {*store, 0, 0}, *operand, 8});
    device->matmul({std::array{Projection{matrix.get(), nullptr}}, *operand, *output});
  });
  // Two pages stand for all of the past. Each takes a turn at coming late, so that a late round raises the peak.
  std::vector<PageId> table(pages_for(kDepth));
  table[1] = 1;
  table.insert(table.end(), {2, 3, 4, 5});
  const auto first_row = [&](int position, int rows) {
    qkv->write(0, random_floats(size_t{kRows} * qkv->width, position));
    program->run({std::vector<Token>(rows), {{0, rows, position, {table}}}, {}});
    std::vector<float> row(output->width);
    output->read(0, row);
    return row;
  };
  first_row(0, 64);
  for (const PageId late : {0, 1}) {
    for (int index = 0; index < pages_for(kDepth); index++)
      table[index] = 2 * index > pages_for(kDepth) && index % 3 == 1 ? late : 1 - late;
    const std::vector<float> in_rounds = first_row(kDepth, kRows);
    CHECK(std::abs(in_rounds[0]) > 0 && same_bits(first_row(kDepth, 64), in_rounds));
    CHECK(same_bits(first_row(kDepth, 1), in_rounds));
  }
}

}  // namespace rekindle::test
