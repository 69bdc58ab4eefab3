#include "device/cuda/graph_cache.h"

#include <algorithm>
#include <stdexcept>

namespace rekindle::cuda {
namespace {

// Drivers before 550, which came with CUDA 12.4, take 64 KiB of device memory for each launch in a graph. NVIDIA gives
// no figure for later ones, so theirs is twice the largest arguments of a kernel.
constexpr int kFirstVersionWithSmallGraphs = 12040;
constexpr size_t kOldLaunchBytes = size_t{64} << 10, kLaunchBytes = size_t{8} << 10;

constexpr int kFirstPause = 64, kLongestPause = 4096;
// A capture costs more than plain launches do. So when more shapes are in use than fit, only one step in this many may
// replace a graph, though a few may do so in a row, as when a conversation reaches a new depth.
constexpr int kStepsPerReplacement = 32, kReplacementsInARow = 8;

}  // namespace

GraphCache::GraphCache(const Stream& stream, int driver_version)
    : stream_(stream), launch_bytes_(driver_version < kFirstVersionWithSmallGraphs ? kOldLaunchBytes : kLaunchBytes) {}

bool GraphCache::replay(const CudaProgram& program, const StepShape& shape, const std::function<void()>& launches) {
  const Key key{&program, shape};
  credit_ = std::min(credit_ + 1, kStepsPerReplacement * kReplacementsInARow);
  if (!graphs_.contains(key) && !build(key, launches)) return false;
  Entry& entry = graphs_.at(key);
  entry.last_replay = ++replays_;
  stream_.replay(entry.graph);
  return true;
}

void GraphCache::forget(const CudaProgram& program) {
  std::erase_if(graphs_, [&](const auto& entry) { return entry.first.first == &program; });
}

// After a failure the graphs that exist go on serving. When the pause ends they make way, as they may be stale.
bool GraphCache::build(const Key& key, const std::function<void()>& launches) {
  if (pause_left_ > 0) {
    if (--pause_left_ > 0) return false;
    graphs_.clear();
  }
  if (held_bytes() + last_bytes_ > kGraphBytes) {
    if (credit_ < kStepsPerReplacement) return false;
    credit_ -= kStepsPerReplacement;
  }
  captures_++;
  try {
    const Recording recording = stream_.capture(launches);
    last_bytes_ = count_launches(recording) * launch_bytes_;
    while (!graphs_.empty() && held_bytes() + last_bytes_ > kGraphBytes)
      graphs_.erase(std::ranges::min_element(graphs_, {}, [](const auto& other) { return other.second.last_replay; }));
    graphs_.emplace(key, Entry{stream_.instantiate(recording), last_bytes_});
    return true;
  } catch (const std::runtime_error& error) {
    // An error that has broken the device stays, and fails the launches that take the graph's place.
    static_cast<void>(cudaGetLastError());
    if (pause_ == 0)
      warnings_.push_back(std::string("some steps run without a graph, and so more slowly: ") + error.what());
    pause_left_ = pause_ = std::clamp(2 * pause_, kFirstPause, kLongestPause);
    return false;
  }
}

size_t GraphCache::held_bytes() const {
  size_t bytes = 0;
  for (const auto& [key, entry] : graphs_) bytes += entry.bytes;
  return bytes;
}

}  // namespace rekindle::cuda
