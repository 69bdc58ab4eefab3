#include "device/cuda/runtime.h"

#include <atomic>
#include <stdexcept>
#include <string>

#include "host/machine.h"

namespace rekindle::cuda {
namespace {

constexpr int kMostCards = 64;
thread_local int selected = 0;
std::atomic<uint64_t> cards_in_use = 1;  // a bit for each

// The runtime usually waits in its frees, but does not promise to. Any card may be reading pinned memory.
void wait_for_all_cards() {
  const uint64_t cards = cards_in_use;
  for (int index = 0; index < kMostCards; index++) {
    if ((cards >> index & 1) != 0 && cudaSetDevice(index) == cudaSuccess) static_cast<void>(cudaDeviceSynchronize());
  }
  static_cast<void>(cudaSetDevice(selected));
}

void check_pinned(cudaError_t status, size_t bytes, size_t pinned_before = 0) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(
      "cannot pin " + std::to_string(bytes) + " bytes (" + format_bytes(bytes) + ") of host memory" +
      (pinned_before > 0 ? " beyond " + format_bytes(pinned_before) + " of weights" : "") + ": " +
      cudaGetErrorString(status) +
      "; free some memory, keep more on the card with a lower --max-context or --kv-type q8_0, or pass --device cpu");
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error while ") + doing + ": " + cudaGetErrorString(status));
}

void select_card(int index) {
  if (index == selected) return;
  check(cudaSetDevice(index), "selecting a card");
  selected = index, cards_in_use |= uint64_t{1} << index;
}

int selected_card() { return selected; }

size_t free_device_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return free;
}

DeviceMemory::DeviceMemory(size_t bytes) : bytes_(bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw std::runtime_error("the GPU is out of memory: " + std::to_string(bytes) + " bytes are needed and " +
                             std::to_string(free_device_bytes()) + " are free");
  }
  check(status, "allocating memory");
  memory_.reset(memory);
}

cudaError_t DeviceMemory::release(void* memory) {
  wait_for_all_cards();
  return cudaFree(memory);
}

PinnedMemory::PinnedMemory(size_t bytes) : bytes_(bytes) {
  void* memory = nullptr;
  check_pinned(cudaMallocHost(&memory, bytes), bytes);
  memory_.reset(memory);
}

cudaError_t PinnedMemory::release(void* memory) {
  wait_for_all_cards();
  return cudaFreeHost(memory);
}

void RegisteredMemory::pin(size_t pinned_before) {
  check_pinned(cudaHostRegister(on_host(), bytes_, cudaHostRegisterPortable | cudaHostRegisterMapped), bytes_,
               pinned_before);
  registration_.reset(on_host());
  // A capture may forbid the question, so every open card is asked now.
  const uint64_t cards = cards_in_use;
  for (int index = 0; index < kMostCards; index++) {
    if ((cards >> index & 1) == 0 || cudaSetDevice(index) != cudaSuccess) continue;
    if (void* address = nullptr; cudaHostGetDevicePointer(&address, on_host(), 0) == cudaSuccess)
      addresses_[index] = static_cast<const std::byte*>(address);
  }
  check(cudaSetDevice(selected), "selecting a card");
}

const std::byte* RegisteredMemory::on_card() const {
  const auto found = addresses_.find(selected);
  if (found == addresses_.end())
    throw std::runtime_error("card " + std::to_string(selected) + " cannot map host memory");
  return found->second;
}

cudaError_t RegisteredMemory::release(void* memory) {
  wait_for_all_cards();
  return cudaHostUnregister(memory);
}

size_t count_launches(const Recording& recording) {
  size_t count = 0;
  check(cudaGraphGetNodes(recording.get(), nullptr, &count), "counting a graph's launches");
  return count;
}

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  event_.reset(event);
}

void Event::wait() const { check(cudaEventSynchronize(handle()), "waiting for a copy"); }

Stream::Stream(bool overlap, int card) : card_(card), overlap_(overlap) {
  select();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(stream);
}

void Stream::call(void (*function)(void*), void* argument) const {
  check(cudaLaunchHostFunc(handle(), function, argument), "queueing work for the CPU");
  fence();
}

void Stream::upload(void* device, const void* host, size_t bytes) const {
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, handle()), "copying to the GPU");
}

void Stream::download(void* host, const void* device, size_t bytes) const {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, handle()), "copying from the GPU");
}

void Stream::zero(void* device, size_t bytes) const {
  check(cudaMemsetAsync(device, 0, bytes, handle()), "clearing memory");
}

void Stream::wait() const { check(cudaStreamSynchronize(handle()), "waiting for the GPU"); }

void Stream::mark(Event& event) const { check(cudaEventRecord(event.handle(), handle()), "marking a copy"); }

void Stream::follow(const Event& event) const {
  check(cudaStreamWaitEvent(handle(), event.handle(), 0), "ordering two streams");
}

Recording Stream::capture(const std::function<void()>& work) const {
  check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeThreadLocal), "starting a graph");
  cudaGraph_t recorded = nullptr;
  try {
    work();
  } catch (...) {
    // A stream that is left capturing would record all later work, and run none.
    if (cudaStreamEndCapture(handle(), &recorded) == cudaSuccess) static_cast<void>(cudaGraphDestroy(recorded));
    throw;
  }
  check(cudaStreamEndCapture(handle(), &recorded), "recording a graph");
  return Recording(recorded);
}

Graph Stream::instantiate(const Recording& recording) const {
  select();
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, recording.get(), 0), "building a graph");
  Graph graph(executable);
  check(cudaGraphUpload(executable, handle()), "uploading a graph");
  return graph;
}

void Stream::replay(const Graph& graph) const { check(cudaGraphLaunch(graph.get(), handle()), "replaying a graph"); }

std::byte* Staging::acquire(size_t bytes) {
  uploaded_.wait();
  reserve(buffer_, bytes);
  return buffer_.as();
}

void Staging::upload(const Stream& stream, void* device, size_t bytes) {
  stream.upload(device, buffer_.as(), bytes);
  stream.mark(uploaded_);
}

}  // namespace rekindle::cuda
