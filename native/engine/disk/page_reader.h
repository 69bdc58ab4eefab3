// The thread that finds out how much of a prompt the folder holds, and reads it.
#pragma once
#include <condition_variable>
#include <deque>
#include <list>
#include <set>
#include <thread>

#include "engine/cache/snapshot_cache.h"
#include "engine/disk/page_folder.h"

namespace rekindle {

// What is read of one page of a sequence, or the snapshot that lies in it.
struct RestoredPage {
  int index = 0;
  PageLabel label;                // of group 0 if that was read, or of the snapshot
  std::vector<PageBytes> groups;  // null for those that are not needed
  PageBytes snapshot;
};

class PageReader {
 public:
  using Clock = std::chrono::steady_clock;

  struct Order {
    std::vector<Token> tokens;
    int limit;                 // no position from here on is wanted
    int resume;                // where the sequence could go on without the disk
    std::vector<Digest> keys;  // of the full pages whose group 0 is in memory
    std::set<SessionId> forgotten;
    std::vector<SnapshotPlace> snapshots{};  // those in memory, of any sequence
  };
  struct Fetch;

  explicit PageReader(PageFolder& folder) : folder_(folder), thread_([this] { run(); }) {}
  PageReader(const PageReader&) = delete;
  PageReader& operator=(const PageReader&) = delete;
  ~PageReader();

  // Each fetch must be closed.
  std::shared_ptr<Fetch> open(Order order);
  void close(Fetch& fetch);
  // The next page, if it has come by `until`.
  std::optional<RestoredPage> take(Fetch& fetch, Clock::time_point until);
  // Every page that will come has been taken.
  [[nodiscard]] bool has_ended(const Fetch& fetch) const;
  // The disk has left one call unanswered for so long that nobody should wait for it.
  [[nodiscard]] bool is_stuck() const;

 private:
  void run();
  void survey(Fetch& fetch);
  [[nodiscard]] int first_to_read(const Fetch& fetch, int group) const;
  [[nodiscard]] std::vector<PageLabel> files_of(const Fetch& fetch, int index) const;
  // The last one past the order's `resume`, up to `limit`.
  struct Found {
    int position;
    std::optional<PageLabel> file;  // nothing if it is in memory
  };
  [[nodiscard]] std::optional<Found> last_snapshot(const Fetch& fetch, int limit) const;
  std::optional<RestoredPage> read_page(Fetch& fetch);
  std::optional<RestoredPage> read_snapshot(const Fetch& fetch, int limit);
  std::optional<RestoredPage> read_next(Fetch& fetch);
  [[nodiscard]] size_t bytes_of(const RestoredPage& page) const;

  PageFolder& folder_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Fetch>> fetches_;  // they take turns, a page each
  size_t waiting_bytes_ = 0;
  std::optional<Clock::time_point> busy_since_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace rekindle
