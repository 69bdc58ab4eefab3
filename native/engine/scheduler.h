// Decides who runs in each step, and with how many rows. It touches no tensor.
#pragma once
#include <deque>
#include <memory>
#include <vector>

#include "engine/sequence.h"

namespace rekindle {

// A sequence's next `rows` positions, of which the last `scored` need logits. Its guesses take the very last.
struct Work {
  Sequence* sequence;
  int rows;
  int scored;
  std::vector<Token> guesses{};
};

class Restorer;

struct ChunkSizes {
  int alone;
  int beside_streams;  // smaller, since every stream pauses for the chunk
  int tile_rows = 1;   // the device computes rows in tiles of this many
};

class Scheduler {
 public:
  Scheduler(KvCache& cache, const BatchLimits& limits, ChunkSizes chunks)
      : cache_(cache), limits_(limits), chunks_(chunks) {}

  void restore_with(Restorer& restorer) { restorer_ = &restorer; }
  void add(std::unique_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }
  // Every piece of work has its pages.
  std::vector<Work> plan();
  // Once streams and draft tokens have their rows: shortens a chunk if those would start a tile that is mostly empty.
  void trim_to_tiles(std::vector<Work>& plan) const;
  // The last plan had sequences that waited for the disk, so the next may differ with no other news.
  [[nodiscard]] bool used_disk() const { return used_disk_; }
  // Its pages go back to the cache.
  std::unique_ptr<Sequence> remove(const Sequence& sequence);

  // The running ones from the oldest, then the waiting ones.
  [[nodiscard]] std::vector<Sequence*> sequences() const;
  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  [[nodiscard]] int running() const { return static_cast<int>(running_.size()); }
  [[nodiscard]] int64_t preemptions() const { return preemptions_; }

 private:
  void admit();
  bool resume(Sequence& sequence, const CacheMatch& match);
  void restore();
  bool should_wait_for_prefix(const Sequence& sequence, int resume);
  [[nodiscard]] std::vector<Work> share_rows() const;
  void preempt_youngest();

  KvCache& cache_;
  Restorer* restorer_ = nullptr;
  bool used_disk_ = false;
  BatchLimits limits_;
  ChunkSizes chunks_;
  std::deque<std::unique_ptr<Sequence>> waiting_;
  std::deque<std::unique_ptr<Sequence>> running_;
  int64_t preemptions_ = 0;
};

}  // namespace rekindle
