// Decides which snapshots are worth a file, and copies them. It runs on the engine's thread.
//
// One weighs as much as thousands of tokens of KV, so saving each turn's would wear a disk out. Every request earns an
// allowance of bytes instead, and a conversation's new end replaces the files of its old ones.
#pragma once
#include "engine/cache/snapshot_cache.h"
#include "engine/disk/page_writer.h"

namespace rekindle {

struct SnapshotAllowance {
  size_t per_request = 30'000'000;
  size_t most = 2'000'000'000;  // that can be saved up, and that a start has
};

class SnapshotSaver {
 public:
  SnapshotSaver(SnapshotCache& snapshots, PageWriter& writer, int group, SnapshotAllowance allowance);
  SnapshotSaver(const SnapshotSaver&) = delete;
  SnapshotSaver& operator=(const SnapshotSaver&) = delete;
  ~SnapshotSaver() { snapshots_.on_evict = nullptr; }

  // Those that should have a file, by the key of the page before them, and then in order of position.
  [[nodiscard]] std::multimap<Digest, PageLabel> wanted() const;
  // Copies a piece of the snapshot, and hands it to the writer with the last. False while there is more to copy.
  bool save_piece(const PageLabel& label, Stamp when);
  // The snapshot has a file, which a later end may replace.
  void note_file(const Snapshot& snapshot);
  // From now on the allowance does not count.
  void prepare_for_exit() { is_exiting_ = true; }
  // Once all else is saved at an exit, resume points are wanted too. True if that has changed now.
  bool want_more() { return is_exiting_ && !std::exchange(wants_resume_points_, true); }

 private:
  struct File {
    uint64_t conversation;
    PageLabel label;
  };
  struct Copy {
    Digest key{};
    PageBytes bytes;
    size_t done = 0;
  };

  [[nodiscard]] PageLabel label_of(const Snapshot& snapshot) const;
  bool is_allowed();
  void hand_over(const Snapshot& snapshot, PageBytes bytes, Stamp when);
  void evicting(const Snapshot& snapshot);

  SnapshotCache& snapshots_;
  PageWriter& writer_;
  const int group_;
  const SnapshotAllowance allowance_;
  size_t balance_;
  uint64_t counted_requests_ = 0;
  bool is_exiting_ = false, wants_resume_points_ = false;
  Copy copy_;
  std::deque<File> replaceable_;  // the oldest first
};

}  // namespace rekindle
