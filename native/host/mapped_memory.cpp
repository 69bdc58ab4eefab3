#include "host/mapped_memory.h"

#include <sys/mman.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace rekindle {

constexpr size_t kHugePage = size_t{2} << 20;

MappedMemory::MappedMemory(size_t bytes, Pages pages)
    : mapped_bytes_(bytes + (pages == Pages::kHuge ? kHugePage : 1)),
      mapping_(
          mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      start_(mapping_) {
  if (mapping_ == MAP_FAILED)
    throw std::runtime_error("out of memory: cannot reserve " + std::to_string(bytes) + " bytes");
  if (pages == Pages::kSmall) return;
  size_t space = mapped_bytes_;
  std::align(kHugePage, bytes, start_, space);
#ifdef MADV_HUGEPAGE
  madvise(start_, bytes, MADV_HUGEPAGE);
#endif
}

MappedMemory::~MappedMemory() { munmap(mapping_, mapped_bytes_); }

}  // namespace rekindle
