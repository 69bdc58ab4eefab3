// What the emulator pretends to be, and what it has done. Tests may change it while no device is in use.
#pragma once
#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string>

namespace rekindle::emulator {

// A kernel that has run.
struct Launch {
  const KernelInfo& kernel;
  const void* args;
  size_t blocks;
  size_t busy_blocks;  // those that reached a barrier, so not those that left at once; all of them in a dry run
};

inline constexpr int kMostCards = 3;

struct Card {
  std::string name = "Emulated GPU";
  int toolkit_version = 13000;
  int driver_version = 13000;  // 0 for no driver
  int count = 1;
  // The cards after the first are like it, but for what these give.
  std::array<std::string, kMostCards> other_names{};
  std::array<size_t, kMostCards> other_memory_bytes{};
  int major = 9;
  int minor = 0;
  int ptx_version = 90;  // 0 if no kernel was built for this card
  // So few let small tests reach the launch shapes that large steps have on a card.
  int multiprocessors = 2;
  size_t block_shared_bytes = size_t{99} << 10;  // for a kernel that opts in
  size_t memory_bytes = size_t{1} << 30;
  size_t taken_bytes = 0;  // by the driver and by other programs
  // An integrated card shares its memory with the page cache, which grows with every upload, since those come from
  // files. The cache gives way to an allocation, but the driver does not report it as free.
  bool integrated = false;
  size_t page_cache_bytes = 0;
  size_t pinnable_bytes = SIZE_MAX;

  // A dry run has the real allocations, launches and graphs, but runs no kernel body and copies nothing.
  bool dry = false;
  // Makes up what a dry run downloads, which is zeros without it.
  std::function<void(std::span<std::byte>)> dry_download{};
  // The last block, warp and lane run first.
  bool reversed = false;
  // As on a card, once a kernel has faulted every later call fails.
  cudaError_t fault = cudaSuccess;
  cudaError_t graph_error = cudaSuccess;  // of every attempt to build a graph
  int product_error = 0;                  // added to every sum of an 8-bit product
  int overlap_error = 0;                  // the same, but only in overlapped launches
  double capture_seconds = 2e-3;

  std::function<void(const Launch&)> on_launch{};
  // A simulated clock, which runs for launches, waves of blocks and captures. It does not predict a card's speed.
  double seconds = 0;
  int queued_kernels = 0;  // outside graphs
  int graphs_built = 0;
  int graphs_refused = 0;
  int graphs_replayed = 0;
  std::array<int, kMostCards> replays_on{};
  int host_calls = 0;
  size_t bus_read_bytes = 0;  // of weights that kernels have read from host memory
  int allocations = 0;        // on the card, and of pinned memory
  int waits = 0;              // for a whole stream, or for the device
  size_t downloaded_bytes = 0;
  size_t pageable_downloaded_bytes = 0;
  std::array<size_t, kMostCards> graph_bytes{};  // that the driver holds for graphs now
  size_t peak_bytes = 0;                         // of allocations and graphs together, on any one card
};

// rtx-3090, rtx-5090, h100 or dgx-spark.
Card card_named(const std::string& name);

// It starts as REKINDLE_EMULATOR_CARD names it, and is reversed with REKINDLE_EMULATOR_ORDER=reverse.
// REKINDLE_EMULATOR_CARDS gives their number.
Card& card();

// Of allocations and graphs, as the driver rounds them.
size_t used_bytes(int index = 0);
size_t pinned_bytes();
// What an allocation could get, with the page cache given up.
size_t unused_bytes(int index = 0);

// For what would hang or corrupt a card without any error.
[[noreturn]] void abort_with(const char* message);

}  // namespace rekindle::emulator
