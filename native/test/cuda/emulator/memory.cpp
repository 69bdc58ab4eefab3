#include "test/cuda/emulator/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "test/cuda/emulator/card.h"

namespace rekindle::emulator {
namespace {

constexpr size_t kArenaBytes = size_t{16} << 30;
constexpr size_t kGranule = size_t{64} << 10;  // a multiple of every page size, and the least gap behind an allocation
constexpr size_t kSpoiledBytes = size_t{4} << 20;
// Without AddressSanitizer, this much of the gap is checked when the allocation is freed.
constexpr size_t kFenceBytes = 1024;
constexpr std::byte kFence{0xfd};

size_t span_of(size_t bytes) { return (bytes + 2 * kGranule - 1) / kGranule * kGranule; }

}  // namespace

Memory::Memory() {
  void* arena = mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) abort_with("no address space for the card's memory");
  arena_ = static_cast<std::byte*>(arena);
}

std::byte* Memory::allocate(size_t bytes) {
  if (bytes > card().memory_bytes - std::min(used_, card().memory_bytes)) return nullptr;
  size_t at = 0;
  for (const auto& [start, size] : allocations_) {
    if (at + span_of(bytes) <= static_cast<size_t>(start - arena_)) break;
    at = start - arena_ + span_of(size);
  }
  if (at + span_of(bytes) > kArenaBytes) return nullptr;
  std::byte* memory = arena_ + at;
  top_ = std::max(top_, at + span_of(bytes));
  used_ += bytes;
  allocations_[memory] = bytes;

  const Access access(*this);
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes + kFenceBytes);
  std::memset(memory, 0xff, std::min(bytes, kSpoiledBytes));
  std::fill_n(memory + bytes, kFenceBytes, kFence);
  ASAN_POISON_MEMORY_REGION(memory + bytes, span_of(bytes) - bytes);
  return memory;
}

bool Memory::release(std::byte* memory) {
  const auto found = allocations_.find(memory);
  if (found == allocations_.end()) return false;
  const size_t bytes = found->second;
  const Access access(*this);
  ASAN_UNPOISON_MEMORY_REGION(memory + bytes, kFenceBytes);
  if (std::count(memory + bytes, memory + bytes + kFenceBytes, kFence) != kFenceBytes) {
    abort_with("a kernel wrote past the end of an allocation");
  }
  ASAN_POISON_MEMORY_REGION(memory, span_of(bytes));
  madvise(memory, span_of(bytes), MADV_DONTNEED);
  used_ -= bytes;
  allocations_.erase(found);
  return true;
}

bool Memory::holds(const void* start, size_t bytes) const { return lies_within(allocations_, start, bytes); }

Memory::Access::Access(const Memory& memory) : start_(memory.arena_), bytes_(memory.top_) {
  if (mprotect(start_, bytes_, PROT_READ | PROT_WRITE) != 0) abort_with("cannot open the card's memory");
}

Memory::Access::~Access() { mprotect(start_, bytes_, PROT_NONE); }

bool lies_within(const std::map<const std::byte*, size_t>& allocations, const void* start, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = allocations.upper_bound(first);
  return after != allocations.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

}  // namespace rekindle::emulator
