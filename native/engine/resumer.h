// Gives a sequence the KV that exists for it, from memory and from the disk, and reports what it reused.
// Every change of a sequence's state happens here.
#pragma once
#include "engine/sequence.h"

namespace rekindle {

class Restorer;

class Resumer {
 public:
  explicit Resumer(KvCache& cache) : cache_(cache) {}

  void restore_with(Restorer& restorer) { restorer_ = &restorer; }

  // The waiting sequence starts to restore or to run. False if there is no room.
  bool start(Sequence& sequence, const CacheMatch& match);
  // Brings in some saved pages for those that are restoring. Returns the ones that found no room, and wait again.
  std::vector<Sequence*> restore(std::span<Sequence* const> sequences);
  // The last `restore` had work, so the next step may differ with no other news.
  [[nodiscard]] bool used_disk() const { return used_disk_; }
  // Its pages go back to the cache, and it waits.
  void stop(Sequence& sequence);

 private:
  bool resume(Sequence& sequence, const CacheMatch& match);

  KvCache& cache_;
  Restorer* restorer_ = nullptr;
  bool used_disk_ = false;
};

}  // namespace rekindle
