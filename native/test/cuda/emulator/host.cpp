// Stand-ins for two functions of the host, which emulator.cmake makes the back end call.
#include "device/cuda/repack.h"
#include "test/cuda/emulator/card.h"

namespace rekindle {

// The back end asks for it only on an integrated card, whose memory is the machine's.
size_t emulated_host_memory() { return emulator::unused_bytes(); }

// Repacking the weights of a real model would take minutes.
namespace cuda {
void repack_strip_unless_dry(WeightType type, const std::byte* rows, int row_count, int columns, std::byte* strip) {
  if (!emulator::card().dry) repack_strip(type, rows, row_count, columns, strip);
}
}  // namespace cuda

}  // namespace rekindle
