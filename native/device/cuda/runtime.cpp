#include "device/cuda/runtime.h"

#include <stdexcept>
#include <string>

namespace rekindle::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error while ") + doing + ": " + cudaGetErrorString(status));
}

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

// The runtime usually waits in its frees, but does not promise to.
cudaError_t DeviceMemory::release(void* memory) {
  static_cast<void>(cudaDeviceSynchronize());
  return cudaFree(memory);
}

PinnedMemory::PinnedMemory(size_t bytes) : bytes_(bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "pinning host memory");
  memory_.reset(memory);
}

cudaError_t PinnedMemory::release(void* memory) {
  static_cast<void>(cudaDeviceSynchronize());
  return cudaFreeHost(memory);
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

Stream::Stream(bool overlap) : overlap_(overlap) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(stream);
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
