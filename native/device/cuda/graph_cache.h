// The graphs of all programs on a device, within one budget of memory. A step can always do without its graph.
#pragma once
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "device/cuda/step_table.h"

namespace rekindle::cuda {

class CudaProgram;

class GraphCache {
 public:
  GraphCache(const Stream& stream, int driver_version);

  // Captures `launches` first if the shape has no graph yet. False if there is none, and then nothing was queued.
  bool replay(const CudaProgram& program, const StepShape& shape, const std::function<void()>& launches);
  void forget(const CudaProgram& program);

  [[nodiscard]] int64_t captures() const { return captures_; }
  std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }

 private:
  using Key = std::pair<const CudaProgram*, StepShape>;
  struct Entry {
    Graph graph;
    size_t bytes;
    uint64_t last_replay = 0;
  };

  bool build(const Key& key, const std::function<void()>& launches);
  [[nodiscard]] size_t held_bytes() const;

  const Stream& stream_;
  size_t launch_bytes_;
  std::map<Key, Entry> graphs_;
  uint64_t replays_ = 0;
  int64_t captures_ = 0;
  size_t last_bytes_ = 0;  // of the newest graph
  int credit_ = 0;         // in steps, for replacing graphs
  int pause_ = 0;          // how many steps went without a new graph after the last failure
  int pause_left_ = 0;     // of those
  std::vector<std::string> warnings_;
};

}  // namespace rekindle::cuda
