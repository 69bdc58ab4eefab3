// The thread that changes the folder. No call waits for the disk.
#pragma once
#include <condition_variable>
#include <deque>
#include <thread>
#include <variant>

#include "engine/disk/disk_space.h"
#include "engine/disk/page_folder.h"

namespace rekindle {

class PageWriter {
 public:
  // Pages in memory, from the most to the least valuable.
  struct Offer {
    std::vector<PageLabel> labels;
    Stamp made = std::chrono::system_clock::now();
    // Once `answered`: for as many as the budget holds, whether the folder has each.
    std::vector<bool> present{};
    std::atomic<bool> answered = false;
    std::atomic<bool> withdrawn = false;

    // So a page gives way before those that it builds on.
    [[nodiscard]] Stamp stamp_of(size_t index) const { return made - std::chrono::microseconds(index); }
  };

  PageWriter(PageFolder& folder, DiskBudget budget);
  PageWriter(const PageWriter&) = delete;
  PageWriter& operator=(const PageWriter&) = delete;
  // Pages that still wait are dropped.
  ~PageWriter();

  void offer(std::shared_ptr<Offer> offer) { post(std::move(offer)); }
  // If it `was_saved` and its file is still there, that is only marked as used. Such a page may come without bytes.
  void write(SavedPage page, Stamp when, bool was_saved) { post(Write{std::move(page), when, was_saved}); }
  void remove(PageLabel label) { post(std::move(label)); }
  void forget(SessionId session);

  // The sessions whose files are yet to be removed.
  [[nodiscard]] std::set<SessionId> being_forgotten() const;
  // The memory that waiting pages take.
  [[nodiscard]] size_t waiting_bytes() const;
  [[nodiscard]] bool is_idle() const;
  // Returns when a job ends, or at once if there is none.
  void wait(std::chrono::milliseconds most) const;

  [[nodiscard]] const DiskSpace& space() const { return space_; }
  [[nodiscard]] int64_t saved() const { return saved_; }
  [[nodiscard]] int64_t saved_snapshots() const { return saved_snapshots_; }
  [[nodiscard]] int64_t failed() const { return failed_; }

 private:
  struct Write {
    SavedPage page;
    Stamp when;
    bool was_saved;
  };
  using Job = std::variant<std::shared_ptr<Offer>, Write, PageLabel, std::set<SessionId>>;

  void post(Job job);
  void run();
  void carry_out(const std::shared_ptr<Offer>& offer);
  void carry_out(const Write& write);
  void carry_out(const PageLabel& unwanted);
  void carry_out(const std::set<SessionId>& sessions) { space_.forget(sessions); }
  [[nodiscard]] size_t memory_of(const Job& job) const;
  [[nodiscard]] size_t cost_of(const PageLabel& label) const;

  PageFolder& folder_;
  DiskSpace space_;
  std::atomic<int64_t> saved_ = 0;
  std::atomic<int64_t> saved_snapshots_ = 0;
  std::atomic<int64_t> failed_ = 0;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::deque<Job> jobs_;  // the first stays until it is done
  size_t waiting_bytes_ = 0;
  std::map<SessionId, int> being_forgotten_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace rekindle
