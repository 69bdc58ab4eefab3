#include "test/cuda/emulator/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "test/cuda/emulator/card.h"

namespace rekindle::emulator {
namespace {

constexpr size_t kArenaBytes = size_t{256} << 30;
constexpr size_t kGranule = size_t{64} << 10;  // a multiple of every page size, and the least gap behind an allocation
constexpr size_t kPoisonBytes = size_t{4} << 20;
// Without AddressSanitizer, this much of the gap is checked when the allocation is freed.
constexpr size_t kFenceBytes = 1024;
constexpr std::byte kFence{0xfd};

size_t span_of(size_t bytes) { return (bytes + 2 * kGranule - 1) / kGranule * kGranule; }

// The driver gives large allocations whole pages of 2 MiB.
size_t charge_for(size_t bytes) {
  const size_t unit = bytes >= size_t{1} << 20 ? size_t{2} << 20 : 512;
  return (bytes + unit - 1) / unit * unit;
}

// Whole pieces are private mappings of one file of NaN, so they take no memory until they are written.
void poison(std::byte* memory, size_t bytes) {
  static const int file = [] {
    const int made = memfd_create("poison", MFD_CLOEXEC);
    if (write(made, std::vector<uint8_t>(kPoisonBytes, 0xff).data(), kPoisonBytes) != kPoisonBytes)
      abort_with("cannot make the file of poison");
    return made;
  }();
  for (; bytes >= kPoisonBytes; memory += kPoisonBytes, bytes -= kPoisonBytes) {
    if (mmap(memory, kPoisonBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) ==
        MAP_FAILED)
      abort_with("cannot poison the card's memory");
  }
  std::memset(memory, 0xff, bytes);
}

}  // namespace

Memory::Memory() {
  void* arena = mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) abort_with("no address space for the card's memory");
  arena_ = static_cast<std::byte*>(arena);
}

std::byte* Memory::allocate(size_t bytes, size_t room) {
  if (charge_for(bytes) > room) return nullptr;
  size_t at = 0;
  for (const auto& [start, size] : allocations_) {
    if (at + span_of(bytes) <= static_cast<size_t>(start - arena_)) break;
    at = start - arena_ + span_of(size);
  }
  if (at + span_of(bytes) > kArenaBytes) return nullptr;
  std::byte* memory = arena_ + at;
  top_ = std::max(top_, at + span_of(bytes));
  used_ += charge_for(bytes);
  allocations_[memory] = bytes;
  if (card().dry) return memory;

  const Access access(*this);
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes + kFenceBytes);
  poison(memory, bytes);
  std::fill_n(memory + bytes, kFenceBytes, kFence);
  ASAN_POISON_MEMORY_REGION(memory + bytes, span_of(bytes) - bytes);
  return memory;
}

bool Memory::release(std::byte* memory) {
  const auto found = allocations_.find(memory);
  if (found == allocations_.end()) return false;
  const size_t bytes = found->second;
  used_ -= charge_for(bytes);
  allocations_.erase(found);
  if (allocations_.empty() && card().dry) top_ = 0;
  if (card().dry) return true;

  const Access access(*this);
  ASAN_UNPOISON_MEMORY_REGION(memory + bytes, kFenceBytes);
  if (std::count(memory + bytes, memory + bytes + kFenceBytes, kFence) != kFenceBytes) {
    abort_with("a kernel wrote past the end of an allocation");
  }
  ASAN_POISON_MEMORY_REGION(memory, span_of(bytes));
  if (mmap(memory, span_of(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) ==
      MAP_FAILED)
    abort_with("cannot free the card's memory");
  return true;
}

bool Memory::holds(const void* start, size_t bytes) const { return lies_within(allocations_, start, bytes); }

Memory::Access::Access(const Memory& memory) : start_(memory.arena_), bytes_(card().dry ? 0 : memory.top_) {
  if (mprotect(start_, bytes_, PROT_READ | PROT_WRITE) != 0) abort_with("cannot open the card's memory");
}

Memory::Access::~Access() { mprotect(start_, bytes_, PROT_NONE); }

bool lies_within(const std::map<const std::byte*, size_t>& allocations, const void* start, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = allocations.upper_bound(first);
  return after != allocations.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

}  // namespace rekindle::emulator
