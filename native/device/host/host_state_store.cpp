#include "device/host/host_state_store.h"

#include <algorithm>
#include <cstring>

namespace rekindle {

HostStateStore::HostStateStore(ThreadPool& pool, const StateShape& shape, StateCounts counts)
    : StateStore(shape, counts),
      pool_(pool),
      memory_(shape.state_bytes() * counts.total(), MappedMemory::Pages::kHuge),
      journal_(shape.layers * shape.journal_rows, shape.layer.journal_width()) {}

void HostStateStore::in_pieces(const std::function<void(size_t offset, size_t count)>& work) {
  constexpr size_t kPiece = size_t{2} << 20;
  const size_t size = shape.state_bytes();
  pool_.for_each(static_cast<int>((size + kPiece - 1) / kPiece),
                 [&](int piece, int /*thread*/) { work(piece * kPiece, std::min(kPiece, size - piece * kPiece)); });
}

void HostStateStore::clear(StateId id) {
  in_pieces([&](size_t offset, size_t count) { std::memset(bytes(id) + offset, 0, count); });
}

void HostStateStore::copy(StateId from, StateId to) {
  in_pieces([&](size_t offset, size_t count) { std::memcpy(bytes(to) + offset, bytes(from) + offset, count); });
}

}  // namespace rekindle
