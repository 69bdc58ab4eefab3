// The emulator must refuse what a card would, or passing on it would show little.
#include "device/cuda/runtime.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "device/cuda/kernels/instructions.h"
#include "test/cuda/emulated/changed_card.h"
#include "test/harness.h"

namespace rekindle::test {
namespace {

using namespace cuda;

bool crashes(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    close(STDERR_FILENO);
    body();
    _exit(0);
  }
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  return status != 0;
}

void run(void (*kernel)(int*), int threads) {
  const Stream stream(true);
  const DeviceMemory memory(32 * sizeof(int));
  stream.launch(kernel, dim3(1), threads, memory.as<int>());
  stream.wait();
}

void fill(int* values) {
  EMULATED_KERNEL(64);
  wait_for_previous_kernel();
  values[threadIdx.x] = 1;
}

void skip_wait(int* /*values*/) { EMULATED_KERNEL(32); }

void diverge(int* values) {
  EMULATED_KERNEL(32);
  wait_for_previous_kernel();
  if (threadIdx.x < 16) values[0] = shuffle_xor(1, 1);
}

void part_at_barriers(int* /*values*/) {
  EMULATED_KERNEL(64);
  wait_for_previous_kernel();
  if (threadIdx.x < 32) {  // NOLINT(bugprone-branch-clone): the lines differ
    __syncthreads();
  } else {
    __syncthreads();
  }
}

void read_weights(int* values) {
  EMULATED_KERNEL(32);
  wait_for_previous_kernel();
  load_streaming(reinterpret_cast<const uint4*>(values));
}

// Leaves in values[block] what the block found in shared memory.
void read_shared(int* values) {
  EMULATED_KERNEL(32);
  auto& value = emulator::shared<int>([] {});
  wait_for_previous_kernel();
  if (threadIdx.x == 0) values[blockIdx.x] = std::exchange(value, 7);
}

void count_up(int* values) {
  EMULATED_KERNEL(32);
  wait_for_previous_kernel();
  if (threadIdx.x == 0) values[0]++;
}

void read_too_early(int* values) {
  EMULATED_KERNEL(32);
  const int early = values[0];
  wait_for_previous_kernel();
  values[1] = early;
}

// Two ints from this offset of the memory.
std::array<int, 2> read_pair(const Stream& stream, const DeviceMemory& memory, size_t offset = 0) {
  std::array<int, 2> values{};
  stream.download(values.data(), memory.as() + offset, sizeof values);
  stream.wait();
  return values;
}

}  // namespace

TEST(emulator_stops_what_would_corrupt_or_hang_a_card) {
  CHECK(!crashes([] { run(fill, 32); }));
  CHECK(crashes([] { run(fill, 64); }));
  CHECK(crashes([] { run(skip_wait, 32); }));
  CHECK(crashes([] { run(diverge, 32); }));
  CHECK(!crashes([] { run(part_at_barriers, 32); }));
  CHECK(crashes([] { run(part_at_barriers, 64); }));
  CHECK(crashes([] {
    const DeviceMemory memory(sizeof(int));
    *memory.as<volatile int>() = 1;
  }));
}

TEST(emulator_lets_a_kernel_read_only_its_own_card_and_pinned_memory) {
  const auto launch = [](void (*kernel)(int*), void* memory) {
    const Stream stream;
    stream.launch(kernel, dim3(1), 32, static_cast<int*>(memory));
    stream.wait();
  };
  RegisteredMemory host(16);
  CHECK(crashes([&] { launch(read_weights, host.on_host()); }));
  host.pin(0);
  CHECK(!crashes([&] { launch(read_weights, host.on_host()); }));
  const ChangedCard card;
  card->count = 2;
  const DeviceMemory first(32 * sizeof(int));
  CHECK(!crashes([&] { launch(fill, first.as()); }));
  CHECK(crashes([&] { select_card(1), launch(fill, first.as()); }));
}

TEST(emulator_refuses_launches_and_copies_past_the_limits) {
  const Stream stream;
  int* const none = nullptr;
  for (const dim3 grid : {dim3(0), dim3(1, 65536), dim3(1, 1, 65536)}) {
    CHECK(error_of([&] { stream.launch(fill, grid, 32, none); }).ends_with("invalid configuration argument"));
  }
  CHECK(!error_of([&] { stream.launch(fill, dim3(1), 1056, none); }).empty());
  CHECK(error_of([&] { stream.launch(fill, dim3(1), 96, none); }).ends_with("invalid argument"));
  const cudaLaunchConfig_t too_much_shared{dim3(1), dim3(32), size_t{100} << 10, stream.handle()};
  CHECK(cudaLaunchKernelEx(&too_much_shared, fill, none) == cudaErrorInvalidValue);

  const DeviceMemory memory(8);
  const PinnedMemory host(16);
  CHECK(error_of([&] { stream.upload(memory.as(), host.as(), 16); }).ends_with("invalid argument"));
  CHECK(error_of([&] { stream.download(memory.as(), host.as(), 8); }).ends_with("invalid argument"));
}

TEST(emulator_poisons_shared_memory_and_whole_allocations) {
  const Stream stream;
  const DeviceMemory memory(size_t{9} << 20);
  for (const size_t offset : {size_t{0}, size_t{5} << 20, memory.size() - 8})
    CHECK(read_pair(stream, memory, offset) == std::array{-1, -1});
  stream.zero(memory.as(), 8);
  stream.launch(read_shared, dim3(2), 32, memory.as<int>());
  CHECK(read_pair(stream, memory) == std::array{-1, -1});
}

TEST(emulator_starts_a_kernel_before_the_three_ahead_of_it_have_run) {
  const Stream stream(true);
  const DeviceMemory memory(2 * sizeof(int));
  stream.zero(memory.as(), memory.size());
  for (const auto kernel : {count_up, count_up, count_up, read_too_early})
    stream.launch(kernel, dim3(1), 32, memory.as<int>());
  CHECK(read_pair(stream, memory) == std::array{3, 0});
}

TEST(emulator_charges_for_whole_pages_and_for_the_page_cache) {
  constexpr size_t kMiB = size_t{1} << 20;
  const ChangedCard card;
  card->integrated = true, card->memory_bytes = 20 * kMiB;
  const Stream stream;
  const DeviceMemory memory(2 * kMiB + 1);
  CHECK(free_device_bytes() == 16 * kMiB);
  const PinnedMemory file(kMiB);
  stream.upload(memory.as(), file.as(), kMiB);
  CHECK(free_device_bytes() == 15 * kMiB);
  CHECK(DeviceMemory(16 * kMiB).size() > 0);
}

TEST(emulator_refuses_a_capture_that_allocates_or_waits) {
  const Stream stream;
  const auto error_in_capture = [&](const std::function<void()>& work) {
    return error_of([&] { static_cast<void>(stream.capture(work)); });
  };
  CHECK(error_in_capture([] { const DeviceMemory memory(4); }).ends_with("when stream is capturing"));
  CHECK(error_in_capture([&] { stream.wait(); }).ends_with("when stream is capturing"));
  CHECK(error_in_capture([] {}).empty());
}

TEST(emulator_copies_only_when_the_host_waits) {
  const Stream stream;
  const DeviceMemory memory(sizeof(int));
  const PinnedMemory host(2 * sizeof(int));
  int* values = host.as<int>();
  values[0] = 1, values[1] = 0;
  stream.upload(memory.as(), &values[0], sizeof(int));
  stream.download(&values[1], memory.as(), sizeof(int));
  values[0] = 2;
  CHECK(values[1] == 0);
  stream.wait();
  CHECK(values[1] == 2);
}

}  // namespace rekindle::test
