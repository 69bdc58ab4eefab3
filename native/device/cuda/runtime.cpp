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

Graph Stream::capture(const std::function<void()>& work) const {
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
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(recorded);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recorded, 0), "building a graph");
  return Graph(graph);
}

void Stream::replay(const Graph& graph) const { check(cudaGraphLaunch(graph.get(), handle()), "replaying a graph"); }

Staging::Staging() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  uploaded_.reset(event);
}

std::byte* Staging::acquire(size_t bytes) {
  check(cudaEventSynchronize(uploaded_.get()), "waiting for a copy");
  reserve(buffer_, bytes);
  return buffer_.as();
}

void Staging::upload(const Stream& stream, void* device, size_t bytes) {
  stream.upload(device, buffer_.as(), bytes);
  check(cudaEventRecord(uploaded_.get(), stream.handle()), "marking a copy");
}

}  // namespace rekindle::cuda
