#include "test/cuda/emulator/card.h"

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace rekindle::emulator {
namespace {

constexpr size_t kMiB = size_t{1} << 20, kGiB = size_t{1} << 30;

Card from_environment() {
  const char *name = std::getenv("REKINDLE_EMULATOR_CARD"), *order = std::getenv("REKINDLE_EMULATOR_ORDER");
  Card chosen = name != nullptr ? card_named(name) : Card{};
  chosen.reversed = order != nullptr && std::string_view(order) == "reverse";
  if (const char* count = std::getenv("REKINDLE_EMULATOR_CARDS")) chosen.count = std::min(std::stoi(count), kMostCards);
  return chosen;
}

}  // namespace

// What the driver, a desktop or the system has taken is an assumption.
Card card_named(const std::string& name) {
  if (name == "rtx-3090") {
    // Driver 535 is that of CUDA 12.2.
    return {.name = "Emulated RTX 3090",
            .toolkit_version = 12020,
            .driver_version = 12020,
            .major = 8,
            .minor = 6,
            .ptx_version = 86,
            .multiprocessors = 82,
            .memory_bytes = 24 * kGiB,
            .taken_bytes = 600 * kMiB};
  }
  if (name == "rtx-5090") {
    return {.name = "Emulated RTX 5090",
            .major = 12,
            .ptx_version = 120,
            .multiprocessors = 170,
            .memory_bytes = 32 * kGiB,
            .taken_bytes = kGiB};
  }
  if (name == "h100") {
    return {.name = "Emulated H100",
            .multiprocessors = 132,
            .block_shared_bytes = size_t{227} << 10,
            .memory_bytes = 80 * kGiB,
            .taken_bytes = 2 * kGiB};
  }
  if (name == "dgx-spark") {
    return {.name = "Emulated DGX Spark",
            .major = 12,
            .minor = 1,
            .ptx_version = 121,
            .multiprocessors = 48,
            .memory_bytes = 128 * kGiB,
            .taken_bytes = 12 * kGiB,
            .integrated = true,
            .page_cache_bytes = 115 * kGiB};
  }
  throw std::invalid_argument("unknown card " + name + ": it is rtx-3090, rtx-5090, h100 or dgx-spark");
}

Card& card() {
  // Never destroyed, since a device may be closed while the process exits.
  static auto* only = new Card(from_environment());
  return *only;
}

int toolkit_version() { return card().toolkit_version; }

void abort_with(const char* message) {
  std::fprintf(stderr, "CUDA emulator: %s\n", message);
  std::abort();
}

cudaError_t get_attributes(cudaFuncAttributes& attributes) {
  attributes.ptxVersion = card().ptx_version;
  return card().ptx_version > 0 ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

}  // namespace rekindle::emulator

using rekindle::emulator::card;

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorIllegalAddress:
      return "an illegal memory access was encountered";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    default:
      return "unknown error";
  }
}

cudaError_t cudaGetLastError() { return card().fault; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = card().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (card().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  if (card().fault != cudaSuccess) return card().fault;
  *count = card().count;
  return card().count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  const std::string& own = card().other_names.at(index);
  *properties = {"", card().major, card().minor, card().multiprocessors, card().integrated ? 1 : 0};
  (own.empty() ? card().name : own).copy(properties->name, sizeof properties->name - 1);
  return cudaSuccess;
}
