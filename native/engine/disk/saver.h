// Decides which cached pages go to the writer, and copies them. It runs on the engine's thread.
#pragma once
#include "engine/cache/kv_cache.h"
#include "engine/disk/snapshot_saver.h"

namespace rekindle {

class Saver {
 public:
  Saver(KvCache& cache, PageWriter& writer, SnapshotSaver& snapshots);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();

  // Whether anything that was used has yet to reach the disk.
  [[nodiscard]] bool has_work() const;
  // Takes a few milliseconds. For when no sequence runs.
  void work();
  // Starts over, for the snapshots that were held back.
  void prepare_for_exit();
  // Hands the writer the pages that were evicted. After a forward pass is queued, this overlaps with it on a GPU.
  void flush();

  // Pages that left memory while the writer was too far behind.
  [[nodiscard]] int64_t skipped() const { return skipped_; }

 private:
  // Saves what was used since the last whole round. It lapses when the tree changes, as its nodes may be gone.
  struct Round {
    uint64_t clock;
    int64_t failures;  // the writer's, before it
    std::shared_ptr<PageWriter::Offer> offer;
    std::vector<PrefixNode*> nodes{};  // for each label; null for a snapshot's
    size_t next = 0;
  };

  // A page whose bytes may still be on their way from the device.
  struct Leaving {
    SavedPage page;
    Stamp when;
    bool was_saved;
  };

  [[nodiscard]] size_t waiting_bytes() const { return writer_.waiting_bytes() + leaving_bytes_; }
  void begin_round();
  void evicting(PrefixNode& node, int group);
  [[nodiscard]] PageLabel label_of(const PrefixNode& node, int group) const;
  void write(PrefixNode& node, int group, Stamp when);

  KvCache& cache_;
  PageWriter& writer_;
  SnapshotSaver& snapshots_;
  size_t most_waiting_bytes_;
  std::vector<Leaving> leaving_;
  size_t leaving_bytes_ = 0;
  std::optional<Round> round_;
  std::optional<uint64_t> saved_up_to_;  // on the tree's clock
  int64_t skipped_ = 0;
};

}  // namespace rekindle
