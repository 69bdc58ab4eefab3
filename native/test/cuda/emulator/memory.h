// The emulated card's memory. The host faults on it, as on a real card's, except while queued work is running.
#pragma once
#include <cstddef>
#include <map>
#include <span>

namespace rekindle::emulator {

class Memory {
 public:
  Memory();

  // Null if it needs more than `room`. New memory reads as NaN.
  std::byte* allocate(size_t bytes, size_t room);
  bool release(std::byte* memory);
  [[nodiscard]] bool holds(const void* start, size_t bytes) const;
  [[nodiscard]] std::span<const std::byte> address_range() const { return {arena_, top_}; }
  [[nodiscard]] size_t used_bytes() const { return used_; }

  // Makes the memory accessible for as long as it lives.
  class Access {
   public:
    explicit Access(const Memory& memory);
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();

   private:
    std::byte* start_;
    size_t bytes_;
  };

 private:
  std::byte* arena_;
  size_t top_ = 0;  // of all that was ever allocated
  size_t used_ = 0;
  std::map<const std::byte*, size_t> allocations_;
};

// Whether the range lies in one of these allocations.
bool lies_within(const std::map<const std::byte*, size_t>& allocations, const void* start, size_t bytes);

}  // namespace rekindle::emulator
