// Brings a sequence's saved pages back into the cache, a few between two steps. It runs on the engine's thread.
#pragma once
#include <unordered_map>

#include "engine/disk/page_reader.h"
#include "engine/disk/snapshot_saver.h"
#include "engine/sequence.h"

namespace rekindle {

class Restorer {
 public:
  Restorer(KvCache& cache, PageReader& reader, const PageWriter& writer, SnapshotSaver& snapshot_saver)
      : cache_(cache), reader_(reader), writer_(writer), snapshot_saver_(snapshot_saver) {}

  // False if the disk cannot add to the match. Otherwise the sequence's lease holds pages until `end`.
  bool begin(Sequence& sequence, const CacheMatch& match);
  // Copies what has been read, for a few milliseconds at most, and waits for more only if the sequences are `alone`.
  // Returns those for which no more will come.
  std::vector<Sequence*> advance(std::span<Sequence* const> sequences, bool alone);
  // The lease is the caller's to release.
  void end(Sequence& sequence);

  [[nodiscard]] int64_t restored() const { return restored_; }
  [[nodiscard]] int64_t restored_snapshots() const { return restored_snapshots_; }

 private:
  struct Job {
    std::shared_ptr<PageReader::Fetch> fetch;
    std::vector<PrefixNode*> nodes;  // the full pages that were in memory
    bool fresh = true;
  };

  bool adopt(Sequence& sequence, const Job& job, const RestoredPage& page);
  bool adopt_snapshot(Sequence& sequence, const RestoredPage& page);

  KvCache& cache_;
  PageReader& reader_;
  const PageWriter& writer_;
  SnapshotSaver& snapshot_saver_;
  std::unordered_map<const Sequence*, Job> jobs_;
  int64_t restored_ = 0, restored_snapshots_ = 0;
};

}  // namespace rekindle
