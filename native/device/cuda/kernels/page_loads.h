// The ways in which a lane of attention gets its share of a page. Each is called as `load(value)` for the same values
// in the same order.
#pragma once
#include "device/cuda/kernels/instructions.h"
#include "device/cuda/kernels/step.h"

namespace rekindle::cuda {

inline constexpr int kAttendThreads = 32 * kChunkPages;

struct DirectLoads {
  template <class T>
  DEVICE_INLINE T operator()(const T& value) const {
    return value;
  }
};

// Values of up to 16 bytes wait in slots of shared memory that belong to one lane, so no barrier is needed.
// A sixteenth slot would pass the 99 KiB that GeForce cards give a block, so a later value is loaded directly.
class StagedLoads {
 public:
  static constexpr int kSlots = 15;
  static constexpr int kBytes = kSlots * kAttendThreads * sizeof(uint4);

 protected:
  DEVICE_INLINE bool has_slot() const { return used_ < kSlots; }
  template <class T>
  DEVICE_INLINE T* next_slot() {
    static_assert(sizeof(T) <= sizeof(uint4));
    return reinterpret_cast<T*>(dynamic_shared_memory() + used_++ * kAttendThreads + threadIdx.x);
  }

 private:
  int used_ = 0;
};

// Starts the copies, and returns nothing of use.
struct StartLoads : StagedLoads {
  template <class T>
  DEVICE_INLINE T operator()(const T& value) {
    if (has_slot()) copy_async(next_slot<T>(), &value);
    return {};
  }
};

// Waits for the copies, and returns what they brought.
struct FinishLoads : StagedLoads {
  DEVICE_INLINE FinishLoads() { wait_for_copies(); }

  template <class T>
  DEVICE_INLINE T operator()(const T& value) {
    return has_slot() ? *next_slot<T>() : value;
  }
};

}  // namespace rekindle::cuda
