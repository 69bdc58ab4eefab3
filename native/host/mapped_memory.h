#pragma once
#include <cstddef>

namespace rekindle {

// Zeroed memory straight from the kernel. It becomes resident only where it is touched.
class MappedMemory {
 public:
  // Huge pages make streaming faster, but round what is touched up to 2 MiB.
  enum class Pages : bool { kSmall, kHuge };

  MappedMemory(size_t bytes, Pages pages);
  MappedMemory(const MappedMemory&) = delete;
  MappedMemory& operator=(const MappedMemory&) = delete;
  ~MappedMemory();

  template <class T = std::byte>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(start_);
  }

 private:
  size_t mapped_bytes_;
  void* mapping_;
  void* start_;
};

}  // namespace rekindle
