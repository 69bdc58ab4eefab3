// The runtime's calls for memory, streams and graphs, with the checks that a card makes.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "test/cuda/emulator/card.h"
#include "test/cuda/emulator/memory.h"
#include "test/cuda/emulator/queue.h"

using rekindle::emulator::card;
using rekindle::emulator::Memory;
using rekindle::emulator::Queue;
using rekindle::emulator::Work;

namespace {
thread_local int selected = 0;
}

struct CUgraph_st {
  std::vector<Work> work;
  bool spoiled = false;
};
struct CUgraphExec_st {
  std::vector<Work> work;
  size_t bytes = 0;
  int card_index = selected;
};
struct CUstream_st {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>(selected);
  std::unique_ptr<CUgraph_st> capture;
};
struct CUevent_st {
  std::shared_ptr<Queue> queue;
  size_t mark = 0;
  int card_index = selected;
};

namespace {

// What a graph takes of the card's memory for each launch. PyTorch documents the figure for drivers before 550, which
// is that of CUDA 12.4. The later one is an assumption.
size_t graph_node_bytes() { return card().driver_version < 12040 ? 64 << 10 : 4 << 10; }

struct Runtime {
  std::mutex mutex;
  std::array<Memory, rekindle::emulator::kMostCards> memories;
  int open_card = -1;
  std::optional<Memory::Access> access;
  std::map<const std::byte*, size_t> pinned;
  std::set<cudaStream_t> streams;
};

Runtime& runtime() {
  static auto* only = new Runtime;
  return *only;
}

thread_local CUgraph_st* own_capture = nullptr;

Memory& memory_of(cudaStream_t stream) { return runtime().memories[stream->queue->card_index]; }
size_t room() { return rekindle::emulator::unused_bytes(selected); }
size_t size_of(int index) {
  return card().other_memory_bytes[index] > 0 ? card().other_memory_bytes[index] : card().memory_bytes;
}

// Work can reach the memory of its own card and of no other, and the host's own calls that of none, which is -1.
void open_only(int index) {
  runtime().access.reset();
  runtime().open_card = index;
  if (index < 0) return;
  const std::span range = runtime().memories[index].address_range();
  runtime().access.emplace(runtime().memories[index]);
  rekindle::emulator::open_start = range.data(), rekindle::emulator::open_end = range.data() + range.size();
}

template <class Body>
void on_card(int index, Body body) {
  const int before = runtime().open_card;
  open_only(index), body(), open_only(before);
}

cudaError_t pin(const void* start, size_t bytes) {
  if (bytes > card().pinnable_bytes - std::min(card().pinnable_bytes, rekindle::emulator::pinned_bytes()))
    return cudaErrorMemoryAllocation;
  runtime().pinned[static_cast<const std::byte*>(start)] = bytes;
  card().allocations++;
  return cudaSuccess;
}

void note_allocation() {
  card().peak_bytes = std::max(card().peak_bytes, rekindle::emulator::used_bytes(selected));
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

// A card would also take some kinds of work for a stream that is not of the selected card, but no kernel.
cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (stream->queue->card_index != selected) return cudaErrorInvalidResourceHandle;
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    stream->queue->add(std::move(work));
  }
  return cudaSuccess;
}

cudaError_t run_to(Queue& queue, size_t mark) {
  if (queue.has_reached(mark)) return cudaSuccess;
  on_card(queue.card_index, [&] { queue.run_to(mark); });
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

size_t rekindle::emulator::used_bytes(int index) {
  return runtime().memories[index].used_bytes() + card().graph_bytes[index];
}

size_t rekindle::emulator::unused_bytes(int index) {
  return size_of(index) - std::min(size_of(index), card().taken_bytes + used_bytes(index));
}

size_t rekindle::emulator::pinned_bytes() {
  size_t total = 0;
  for (const auto& [start, bytes] : runtime().pinned) total += bytes;
  return total;
}

void rekindle::emulator::read_over_bus(const void* address, size_t bytes) {
  if (!lies_within(runtime().pinned, address, bytes))
    abort_with("a kernel read weights that are neither on its card nor in pinned memory");
  card().bus_read_bytes += bytes;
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

cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= card().count) return cudaErrorInvalidDevice;
  selected = index;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  return outside_capture([] {
    card().waits++;
    for (cudaStream_t stream : runtime().streams) {
      if (stream->queue->card_index == selected) run_to(*stream->queue, stream->queue->end());
    }
    return cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return locked([&] {
    *total = size_of(selected);
    *free = room() - std::min(room(), card().page_cache_bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return outside_capture([&] {
    *memory = runtime().memories[selected].allocate(bytes, room());
    card().allocations++;
    note_allocation();
    return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* memory) {
  return outside_capture([&] {
    const auto releases = [&](Memory& own) { return own.release(static_cast<std::byte*>(memory)); };
    return std::ranges::any_of(runtime().memories, releases) ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return outside_capture([&] {
    auto start = std::make_unique_for_overwrite<std::byte[]>(bytes);
    const cudaError_t status = pin(start.get(), bytes);
    if (status == cudaSuccess) *memory = start.release();
    return status;
  });
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned flags) {
  if (flags != (cudaHostRegisterPortable | cudaHostRegisterMapped)) return cudaErrorInvalidValue;
  return outside_capture([&] { return pin(memory, bytes); });
}

cudaError_t cudaHostUnregister(void* memory) {
  return outside_capture([&] {
    return runtime().pinned.erase(static_cast<std::byte*>(memory)) > 0 ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaHostGetDevicePointer(void** on_card, void* memory, unsigned /*flags*/) {
  *on_card = memory;
  return locked([&] {
    return rekindle::emulator::lies_within(runtime().pinned, memory, 1) ? cudaSuccess : cudaErrorInvalidValue;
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
    if (!memory_of(stream).holds(up ? to : from, bytes) || memory_of(stream).holds(host, 1))
      return cudaErrorInvalidValue;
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
    if (!memory_of(stream).holds(to, bytes)) return cudaErrorInvalidValue;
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
      [&] { return event->queue ? enqueue(stream, [at = *event] { run_to(*at.queue, at.mark); }) : cudaSuccess; });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return locked([&] {
    return enqueue(stream, [=] {
      card().host_calls++;
      if (!card().dry) on_card(-1, [&] { function(argument); });
    });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return outside_capture([&] {
    if (event->card_index != stream->queue->card_index) return cudaErrorInvalidResourceHandle;
    event->queue = stream->queue, event->mark = stream->queue->end();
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
    card().graphs_built++, card().graph_bytes[selected] += bytes;
    note_allocation();
    return create(executable, {graph->work, bytes});
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  const std::lock_guard lock(runtime().mutex);
  size_t& held = card().graph_bytes[executable->card_index];
  held -= std::min(held, executable->bytes);
  return destroy(executable);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*executable*/, cudaStream_t /*stream*/) {
  return outside_capture([] { return cudaSuccess; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return outside_capture([&] {
    if (executable->card_index != stream->queue->card_index) return cudaErrorInvalidResourceHandle;
    card().graphs_replayed++, card().replays_on[executable->card_index]++;
    for (const Work& work : executable->work) stream->queue->add(work);
    return cudaSuccess;
  });
}
