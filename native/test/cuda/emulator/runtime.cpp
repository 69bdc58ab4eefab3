// The runtime's calls for memory, streams and graphs, with the checks that a card makes.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "test/cuda/emulator/card.h"
#include "test/cuda/emulator/memory.h"
#include "test/cuda/emulator/queue.h"

using rekindle::emulator::card;
using rekindle::emulator::Memory;
using rekindle::emulator::Queue;
using rekindle::emulator::Work;

struct CUgraph_st {
  std::vector<Work> work;
  bool spoiled = false;
};
struct CUgraphExec_st {
  std::vector<Work> work;
  size_t bytes = 0;
};
struct CUstream_st {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::unique_ptr<CUgraph_st> capture;
};
struct CUevent_st {
  std::shared_ptr<Queue> queue;
  size_t mark = 0;
};

namespace {

// What a graph takes of the card's memory for each launch. PyTorch documents the figure for drivers before 550, which
// is that of CUDA 12.4. The later one is an assumption.
size_t graph_node_bytes() { return card().driver_version < 12040 ? 64 << 10 : 4 << 10; }

struct Runtime {
  std::mutex mutex;
  Memory memory;
  std::map<const std::byte*, size_t> pinned;
  std::set<cudaStream_t> streams;
};

Runtime& runtime() {
  static auto* only = new Runtime;
  return *only;
}

thread_local CUgraph_st* own_capture = nullptr;

size_t room() { return rekindle::emulator::unused_bytes(); }

void note_allocation() {
  card().peak_bytes = std::max(card().peak_bytes, rekindle::emulator::used_bytes());
  card().page_cache_bytes = std::min(card().page_cache_bytes, room());
}

template <class Body>
cudaError_t locked(Body body) {
  const std::lock_guard lock(runtime().mutex);
  return card().fault != cudaSuccess ? card().fault : body();
}

// For the calls that allocate or wait.
template <class Body>
cudaError_t outside_capture(Body body) {
  if (own_capture == nullptr) return locked(body);
  own_capture->spoiled = true;
  return cudaErrorStreamCaptureUnsupported;
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    stream->queue->add(std::move(work));
  }
  return cudaSuccess;
}

cudaError_t run_to(Queue& queue, size_t mark) {
  if (queue.has_reached(mark)) return cudaSuccess;
  const Memory::Access access(runtime().memory);
  queue.run_to(mark);
  return cudaSuccess;
}

// Makes a handle that the caller owns.
template <class Handle>
cudaError_t create(Handle** handle, Handle value = {}) {
  *handle = new Handle(std::move(value));
  return cudaSuccess;
}

template <class Handle>
cudaError_t destroy(Handle* handle) {
  delete handle;
  return cudaSuccess;
}

}  // namespace

size_t rekindle::emulator::used_bytes() { return runtime().memory.used_bytes() + card().graph_bytes; }

size_t rekindle::emulator::unused_bytes() {
  return card().memory_bytes - std::min(card().memory_bytes, card().taken_bytes + used_bytes());
}

cudaError_t rekindle::emulator::allow_dynamic_shared(KernelInfo& info, size_t bytes) {
  if (bytes > card().block_shared_bytes) return cudaErrorInvalidValue;
  info.allowed_dynamic_bytes = bytes;
  return cudaSuccess;
}

cudaError_t rekindle::emulator::launch(const cudaLaunchConfig_t& config, KernelInfo& info, const void* args,
                                       std::function<void()> body) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (grid.x == 0 || grid.x > INT32_MAX || grid.y == 0 || grid.y > 65535 || grid.z == 0 || grid.z > 65535 ||
      block.x == 0 || block.x > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  if (block.x > info.max_threads || config.dynamicSmemBytes > info.allowed_dynamic_bytes) return cudaErrorInvalidValue;
  if (block.x % 32 != 0 || block.y * block.z != 1)
    abort_with("only blocks of whole warps in one dimension are emulated");
  const bool overlaps = config.numAttrs > 0 && config.attrs->val.programmaticStreamSerializationAllowed != 0;
  if (overlaps && card().ptx_version < 90) abort_with("an overlapped launch of code that has no wait in it");
  auto kernel = std::make_shared<const Kernel>(
      Kernel{info, args, grid, block.x, config.dynamicSmemBytes, overlaps, std::move(body)});
  return locked([&] {
    card().queued_kernels += config.stream->capture ? 0 : 1;
    return enqueue(config.stream, std::move(kernel));
  });
}

cudaError_t cudaDeviceSynchronize() {
  return outside_capture([] {
    card().waits++;
    for (cudaStream_t stream : runtime().streams) run_to(*stream->queue, stream->queue->end());
    return cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return locked([&] {
    *total = card().memory_bytes;
    *free = room() - std::min(room(), card().page_cache_bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return outside_capture([&] {
    *memory = runtime().memory.allocate(bytes, room());
    card().allocations++;
    note_allocation();
    return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* memory) {
  return outside_capture(
      [&] { return runtime().memory.release(static_cast<std::byte*>(memory)) ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return outside_capture([&] {
    auto* start = new std::byte[bytes];
    runtime().pinned[start] = bytes;
    card().allocations++;
    *memory = start;
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return outside_capture([&] {
    if (runtime().pinned.erase(static_cast<std::byte*>(memory)) == 0) return cudaErrorInvalidValue;
    delete[] static_cast<std::byte*>(memory);
    return cudaSuccess;
  });
}

// A card may finish with ordinary host memory before the call returns, but need not. So it is treated as pinned.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  return locked([&] {
    const bool up = kind == cudaMemcpyHostToDevice;
    const void* host = up ? from : to;
    if (!runtime().memory.holds(up ? to : from, bytes) || runtime().memory.holds(host, 1)) return cudaErrorInvalidValue;
    const bool pinned = rekindle::emulator::lies_within(runtime().pinned, host, bytes);
    if (stream->capture && !pinned) return cudaErrorStreamCaptureUnsupported;
    if (up && card().integrated) card().page_cache_bytes = std::min(card().page_cache_bytes + bytes, room());
    if (!up) card().downloaded_bytes += bytes, card().pageable_downloaded_bytes += pinned ? 0 : bytes;
    if (!card().dry) return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
    return enqueue(stream, [=] {
      if (up) return;
      std::memset(to, 0, bytes);
      if (card().dry_download) card().dry_download({static_cast<std::byte*>(to), bytes});
    });
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return locked([&] {
    if (!runtime().memory.holds(to, bytes)) return cudaErrorInvalidValue;
    return card().dry ? cudaSuccess : enqueue(stream, [=] { std::memset(to, value, bytes); });
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return locked([&] {
    create(stream);
    runtime().streams.insert(*stream);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  const std::lock_guard lock(runtime().mutex);
  runtime().streams.erase(stream);
  return destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return outside_capture([&] {
    card().waits++;
    return run_to(*stream->queue, stream->queue->end());
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return outside_capture(
      [&] { return event->queue ? enqueue(stream, [at = *event] { at.queue->run_to(at.mark); }) : cudaSuccess; });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return outside_capture([&] {
    *event = {stream->queue, stream->queue->end()};
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return outside_capture([&] { return event->queue ? run_to(*event->queue, event->mark) : cudaSuccess; });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return outside_capture([&] {
    stream->capture = std::make_unique<CUgraph_st>();
    own_capture = stream->capture.get();
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  if (own_capture == nullptr || own_capture != stream->capture.get()) return cudaErrorInvalidValue;
  own_capture = nullptr;
  std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
  if (captured->spoiled) return cudaErrorStreamCaptureInvalidated;
  *graph = captured.release();
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = graph->work.size();
  return nodes == nullptr ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  return locked([&] {
    const size_t bytes = graph->work.size() * graph_node_bytes();
    card().seconds += card().capture_seconds;
    if (const cudaError_t error = bytes > room() ? cudaErrorMemoryAllocation : card().graph_error) {
      card().graphs_refused++;
      return error;
    }
    card().graphs_built++, card().graph_bytes += bytes;
    note_allocation();
    return create(executable, {graph->work, bytes});
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  const std::lock_guard lock(runtime().mutex);
  card().graph_bytes -= std::min(card().graph_bytes, executable->bytes);
  return destroy(executable);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*executable*/, cudaStream_t /*stream*/) {
  return outside_capture([] { return cudaSuccess; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return outside_capture([&] {
    card().graphs_replayed++;
    for (const Work& work : executable->work) stream->queue->add(work);
    return cudaSuccess;
  });
}
