// Owners of what the CUDA runtime hands out. Every failed call throws.
#pragma once
#include <cuda_runtime.h>

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <type_traits>
#include <utility>

#include "host/mapped_memory.h"

namespace rekindle::cuda {

void check(cudaError_t status, const char* doing);

// Each thread has a selected card, at first card 0. Memory and events are made there. A stream's calls select its own.
void select_card(int index);
int selected_card();

size_t free_device_bytes();

// The status is dropped: a broken device fails every call, and the first failure has been reported.
template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { static_cast<void>(kRelease(handle)); }
};
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

// Its bytes start out undefined. Freeing it waits for all cards, so a queued kernel never loses its memory.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  explicit DeviceMemory(size_t bytes);

  template <class T = std::byte>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(memory_.get());
  }
  [[nodiscard]] size_t size() const { return memory_ ? bytes_ : 0; }

 private:
  static cudaError_t release(void* memory);

  Owned<void*, release> memory_;
  size_t bytes_ = 0;
};

// Host memory that a queued copy reads or writes later, when its turn comes.
class PinnedMemory {
 public:
  PinnedMemory() = default;
  explicit PinnedMemory(size_t bytes);

  template <class T = std::byte>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(memory_.get());
  }
  [[nodiscard]] size_t size() const { return memory_ ? bytes_ : 0; }

 private:
  static cudaError_t release(void* memory);

  Owned<void*, release> memory_;
  size_t bytes_ = 0;
};

// Ordinary memory that is pinned once it has been filled. The kernels of every open card can then read it over the bus.
class RegisteredMemory {
 public:
  explicit RegisteredMemory(size_t bytes) : memory_(bytes, MappedMemory::Pages::kHuge), bytes_(bytes) {}

  // `pinned_before` is for the error.
  void pin(size_t pinned_before);
  [[nodiscard]] std::byte* on_host() const { return memory_.data(); }
  // The address that the selected card has for it.
  [[nodiscard]] const std::byte* on_card() const;

 private:
  static cudaError_t release(void* memory);

  MappedMemory memory_;
  size_t bytes_;
  std::map<int, const std::byte*> addresses_;  // for each card
  Owned<void*, release> registration_;
};

// Grows without keeping the contents. The old memory goes first, in case both do not fit.
template <class Memory>
void reserve(Memory& memory, size_t bytes) {
  if (memory.size() >= bytes) return;
  memory = Memory();
  memory = Memory(bytes);
}

using Recording = Owned<cudaGraph_t, cudaGraphDestroy>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

size_t count_launches(const Recording& recording);

// A point in a stream's work.
class Event {
 public:
  Event();

  void wait() const;
  [[nodiscard]] cudaEvent_t handle() const { return event_.get(); }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

// A queue of work on one card. Only `wait` waits.
class Stream {
 public:
  // With `overlap`, a kernel starts while the one before it still runs. Only code for sm_90 and later can bear that.
  explicit Stream(bool overlap = false, int card = selected_card());

  void select() const { select_card(card_); }

  template <class Args>
  void launch(void (*kernel)(Args), dim3 grid, int threads, const Args& args, int shared_bytes = 0) const {
    select();
    const bool overlaps = !std::exchange(is_fenced_, false) && overlap_;
    if (shared_bytes > 0) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
            "asking for shared memory");
    }
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid,     dim3(threads), static_cast<size_t>(shared_bytes),
                                    handle(), &overlap,      overlaps ? 1U : 0U};
    check(cudaLaunchKernelEx(&config, kernel, args), "launching a kernel");
  }

  // The next kernel starts only when all work before it has ended.
  void fence() const { is_fenced_ = true; }
  // A thread of the driver calls it in its turn, and later work waits for it. It must neither call CUDA nor throw.
  void call(void (*function)(void*), void* argument) const;

  void upload(void* device, const void* host, size_t bytes) const;
  void download(void* host, const void* device, size_t bytes) const;
  void zero(void* device, size_t bytes) const;
  void wait() const;

  // Moves the event to the end of what is queued now.
  void mark(Event& event) const;
  // What is queued from now on starts only after the event, which may be another stream's.
  void follow(const Event& event) const;

  // `work` is recorded and not run. It must neither allocate nor wait.
  [[nodiscard]] Recording capture(const std::function<void()>& work) const;
  // The graph takes its device memory here, and none when it is replayed.
  [[nodiscard]] Graph instantiate(const Recording& recording) const;
  void replay(const Graph& graph) const;

  [[nodiscard]] cudaStream_t handle() const { return select(), stream_.get(); }

 private:
  int card_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  bool overlap_;
  mutable bool is_fenced_ = false;
};

// A pinned buffer for one upload at a time.
class Staging {
 public:
  // Waits until the last upload has left the buffer, but not for what was queued behind it.
  std::byte* acquire(size_t bytes);
  void upload(const Stream& stream, void* device, size_t bytes);

 private:
  PinnedMemory buffer_;
  Event uploaded_;
};

}  // namespace rekindle::cuda
