// The back end on cards that are missing, old, full or broken, and what it asks of a good one.
#include <cstdlib>

#include "device/cases/op_cases.h"
#include "device/cuda/open.h"
#include "device/open_device.h"
#include "test/cuda/emulated/changed_card.h"
#include "test/cuda/steps.h"

namespace rekindle::test {
namespace {

using emulator::Card;

void check_unavailable(int Card::* field, int value, const std::string& reason) {
  const ChangedCard card;
  emulator::card().*field = value;
  CHECK(error_of([] { open_device({.choice = "cuda"}); }) == reason);
  const OpenedDevice opened = open_device({.choice = "auto"});
  CHECK(!is_gpu(*opened.device) && opened.notes == std::vector{"running on the CPU: " + reason});
}

}  // namespace

TEST(cuda_says_why_no_card_is_usable) {
  check_unavailable(&Card::driver_version, 0, "no GPU: no NVIDIA driver is installed");
  check_unavailable(&Card::count, 0, "no GPU: the NVIDIA driver finds no card");
  check_unavailable(&Card::driver_version, 12040,
                    "the NVIDIA driver is too old: it supports CUDA 12.4, and 13.0 is needed");
  check_unavailable(&Card::major, 7, "the GPU is too old: Emulated GPU has compute capability 7.0, and 8.0 is needed");
}

TEST(cuda_built_for_another_card_does_not_fall_back_to_the_cpu) {
  const ChangedCard card;
  card->ptx_version = 0;
  CHECK(error_of([] { open_device({.choice = "auto"}); }).starts_with("the engine was built for another GPU"));
}

TEST(cuda_with_a_broken_driver_does_not_fall_back_to_the_cpu) {
  const ChangedCard card;
  card->fault = cudaErrorInvalidValue;
  const std::string error = error_of([] { open_device({.choice = "auto"}); });
  CHECK(error.starts_with("the NVIDIA driver fails to start: invalid argument") && error.ends_with("--device cpu"));
}

TEST(cuda_with_wrong_products_fails_the_check_at_start_up) {
  const ChangedCard card;
  card->product_error = 100;
  const std::string error = error_of([] { open_device({.choice = "auto"}); });
  CHECK(error.starts_with("the check \"matmul ") && error.find("failed on cuda: ") != std::string::npos);
}

TEST(cuda_that_fails_its_check_only_with_overlap_goes_on_without) {
  const ChangedCard card;
  card->overlap_error = 100;
  const OpenedDevice opened = open_device({.choice = "auto"});
  CHECK(is_gpu(*opened.device) && opened.notes.size() == 1);
  CHECK(opened.notes[0].starts_with("running more slowly") &&
        opened.notes[0].find("the check \"matmul ") != std::string::npos);
  for (const OpCase& op_case : op_cases(Coverage::kQuick)) {
    if (op_case.name.starts_with("matmul Q8_0")) check_case(*opened.device, op_case);
  }
}

TEST(cuda_switch_takes_only_0_or_1) {
  const auto with = [](const char* value) {
    setenv("REKINDLE_CUDA_KV_PREFETCH", value, 1);
    const std::unique_ptr<const char, int (*)(const char*)> unset("REKINDLE_CUDA_KV_PREFETCH", unsetenv);
    return CudaSwitches::from_environment();
  };
  CHECK(with("1").kv_prefetch && !with("0").kv_prefetch && with("0").overlap);
  CHECK(error_of([&] { with("off"); }) == "REKINDLE_CUDA_KV_PREFETCH must be 0 or 1, not \"off\"");
}

TEST(cuda_check_at_start_up_replays_graphs_only_if_they_are_on) {
  for (const bool graphs : {true, false}) {
    const ChangedCard card;
    card->graphs_replayed = 0;
    for (const OpCase& op_case : op_cases(Coverage::kQuick)) {
      if (op_case.name.starts_with("attention")) check_case(*open_cuda_device({graphs}), op_case);
    }
    CHECK((card->graphs_replayed > 0) == graphs);
  }
}

// The emulator aborts if they are.
TEST(cuda_launches_of_older_code_are_not_overlapped) {
  const ChangedCard card;
  card->ptx_version = 80;
  check_case(*open_cuda_device({}), op_cases(Coverage::kQuick).back());
}

TEST(cuda_out_of_memory_names_the_bytes_and_leaves_the_device_usable) {
  const ChangedCard card;
  const auto device = open_cuda_device({});
  card->memory_bytes = 1000;
  CHECK(error_of([&] { device->make_floats(10, 100); }) ==
        "the GPU is out of memory: 4000 bytes are needed and 1000 are free");
  CHECK(device->free_bytes() == 0 && device->make_floats(1, 100) != nullptr);
}

TEST(cuda_replays_one_graph_and_downloads_only_the_choices) {
  const ChangedCard card;
  const std::vector<SampleRequest> requests(3, {.token_count = Stepper::kVocabulary, .temperature = 1, .top_p = 0.9F});
  for (const bool graphs : {true, false}) {
    Stepper stepper(graphs);
    stepper.read({5, 30, 9});
    card->graphs_built = card->graphs_replayed = 0, card->downloaded_bytes = 0;
    for (int step = 0; step < 6; step++) {
      stepper.network().forward(stepper.next({1, 1, 1}, true));
      CHECK(stepper.network().sample(requests)[2].chosen.token >= 0);
    }
    CHECK(card->graphs_built == (graphs ? 1 : 0) && card->graphs_replayed == (graphs ? 6 : 0));
    CHECK(card->downloaded_bytes == 6 * requests.size() * (1 + kMaxAlternatives) * sizeof(Candidate));
  }
}

TEST(cuda_fault_gives_an_error_and_no_token) {
  Stepper stepper(true);
  stepper.network().forward(stepper.next({1}, true));
  const ChangedCard card;
  card->fault = cudaErrorIllegalAddress;
  const SampleRequest request{.token_count = Stepper::kVocabulary};
  const std::string error = error_of([&] { stepper.network().sample({&request, 1}); });
  CHECK(error.starts_with("CUDA error while ") && error.ends_with("an illegal memory access was encountered"));
}

}  // namespace rekindle::test
