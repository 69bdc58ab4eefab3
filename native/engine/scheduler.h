// Decides who runs in each step, and with how many rows. It touches no tensor.
#pragma once
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/resumer.h"

namespace rekindle {

// A sequence's next `rows` positions, of which the last `scored` need logits. Its draft tokens take the very last.
struct Work {
  Sequence* sequence;
  int rows;
  int scored;
  std::vector<Token> draft_tokens{};
  bool is_image = false;  // the rows are those of one image, and must stay together
};

struct ChunkSizes {
  int alone;
  int beside_streams;  // smaller, since every stream pauses for the chunk
  int tile_rows = 1;   // the device computes rows in tiles of this many
  // After a step with prompts, streams run alone for this share of its time. It is for chunks that cannot be small.
  double streams_alone = 0;
};

class Scheduler {
 public:
  Scheduler(KvCache& cache, Resumer& resumer, const BatchLimits& limits, ChunkSizes chunks)
      : cache_(cache), resumer_(resumer), limits_(limits), chunks_(chunks) {}

  void add(std::unique_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }
  // Starts waiting sequences: in order of arrival, and only with room for the whole prompt, so that prefill is seldom
  // preempted.
  void admit();
  // An admitted sequence that has lost its pages becomes the first to wait.
  void requeue(const Sequence& sequence);
  // Every piece of work has its pages. With `holds_prompts`, prompts get rows only if nobody streams.
  std::vector<Work> plan(bool holds_prompts = false);
  // Once streams and draft tokens have their rows: shortens a chunk if those would start a tile that is mostly empty.
  void trim_to_tiles(std::vector<Work>& plan) const;
  // Its pages go back to the cache.
  std::unique_ptr<Sequence> remove(const Sequence& sequence);

  // The running ones from the oldest, then the waiting ones.
  [[nodiscard]] std::vector<Sequence*> sequences() const;
  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  [[nodiscard]] int running() const { return static_cast<int>(running_.size()); }
  [[nodiscard]] int64_t preemptions() const { return preemptions_; }

 private:
  // Gives the work up to this many rows, and returns how many it took.
  using Grant = std::function<int(Work&, int)>;

  bool should_wait_for_prefix(const Sequence& sequence, int resume);
  [[nodiscard]] std::vector<Work> share_rows(bool holds_prompts) const;
  void share_chunk(std::vector<Work>& shares, int chunk, const Grant& grant) const;
  static void keep_images_whole(std::vector<Work>& shares);
  void preempt_youngest();

  KvCache& cache_;
  Resumer& resumer_;
  BatchLimits limits_;
  ChunkSizes chunks_;
  std::deque<std::unique_ptr<Sequence>> waiting_;
  std::deque<std::unique_ptr<Sequence>> running_;
  int64_t preemptions_ = 0;
};

}  // namespace rekindle
