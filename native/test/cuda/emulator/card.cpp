#include "test/cuda/emulator/card.h"

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace rekindle::emulator {

Card::Card() {
  const char* order = std::getenv("REKINDLE_EMULATOR_ORDER");
  reversed = order != nullptr && std::string_view(order) == "reverse";
}

Card& card() {
  static Card only;
  return only;
}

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
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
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

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*card*/) {
  // So few multiprocessors let small tests reach the launch shapes that large steps have on a card.
  *properties = {"Emulated GPU", card().major, card().minor, 2};
  return cudaSuccess;
}
