// KV on disk: a folder, the two threads that use it, and their ends in the engine.
#pragma once
#include "engine/disk/restorer.h"
#include "engine/disk/saver.h"

namespace rekindle {

// Raise it with any change of the bits in a page that the probe below might not show: a page's layout, attention over
// long contexts, an expert that the probe does not reach, a vision tower, the preparation of pixels, or a draft.
// test/e2e/saved-bits.test.ts fails on such a change.
inline constexpr int kArithmeticVersion = 2;

struct DiskOptions {
  std::string folder;
  std::string identity;  // of the weights, which get a folder of their own
  std::optional<size_t> bytes{};
  std::string recipe{};  // of what is computed with them; pages of another are set aside
  SnapshotAllowance snapshot_allowance{};
};

struct DiskCache {
  // Runs the network on a few tokens, so the cache must not have lent a page yet. It does not touch the disk.
  DiskCache(KvCache& cache, Network& network, const DiskOptions& options);

  [[nodiscard]] DiskStats stats() const;

  PageFolder folder;
  PageWriter writer;
  PageReader reader;
  SnapshotSaver snapshot_saver;
  Saver saver;
  Restorer restorer;
};

}  // namespace rekindle
