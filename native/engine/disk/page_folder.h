// The saved pages of one model. Their names are the only index, so nothing is read at start-up, and servers can share
// it.
#pragma once
#include <atomic>
#include <map>
#include <mutex>

#include "engine/disk/page_file.h"
#include "engine/request.h"
#include "model/retention.h"

namespace rekindle {

struct DiskLayout {
  std::string root;  // shared with other models
  Fingerprint fingerprint;
  std::vector<Retention> retentions;  // of each group
  std::vector<size_t> page_bytes;     // likewise; those of group 0 include the draft's twins
  size_t window_twin_bytes = 0;       // they end a page of group 0, and its file has them only if it has draft slots

  [[nodiscard]] size_t saved_bytes(const PageLabel& label) const {
    return page_bytes[label.group] - (label.group == 0 && label.draft_slots == 0 ? window_twin_bytes : 0);
  }

  // A snapshot is filed as the page of one more group, whose size ends `page_bytes`.
  [[nodiscard]] int snapshot_group() const { return static_cast<int>(retentions.size()); }
  [[nodiscard]] bool has_snapshots() const { return page_bytes.size() > retentions.size(); }
};

struct SavedPage {
  PageLabel label;
  PageBytes bytes;
};

// Any thread may use it.
class PageFolder {
 public:
  explicit PageFolder(DiskLayout layout);

  [[nodiscard]] bool has(const PageLabel& label) const;
  // These two set a bad file aside, and then act as if there were none.
  std::optional<SavedPage> read(const PageLabel& wanted);
  // The page behind `parent` that shares the most with `tokens`, if that is over `least`.
  std::optional<PageLabel> closest(const Digest& parent, std::span<const Token> tokens, int least);
  // The snapshots behind `parent` whose tokens start `tokens`, by their names alone.
  [[nodiscard]] std::vector<PageLabel> snapshots_in(const Digest& parent, std::span<const Token> tokens) const;
  void read_ahead(const PageLabel& label) const;

  // Marks a file as used, whoever owns it.
  void stamp(const PageLabel& label, Stamp when) const;
  // Marks a file as used by the label's owner. False if it has to be written.
  [[nodiscard]] bool refresh(const PageLabel& label, Stamp when) const;
  // Throws std::system_error.
  void write(const SavedPage& page, Stamp when) const;
  // Returns whether there was such a file.
  bool remove(const PageLabel& label) const;  // NOLINT(modernize-use-nodiscard)

  // A topic gets one line a minute.
  void warn(const std::string& topic, std::string line);
  std::vector<std::string> take_warnings();

  const DiskLayout layout;
  std::atomic<int64_t> set_aside_files = 0;

 private:
  [[nodiscard]] std::string folder_of(const Digest& parent) const { return home_ + "/" + hex(parent); }
  [[nodiscard]] std::string path_of(const PageLabel& label) const;
  PageLabel checked_label(PageFile& file, const std::string& path, int group) const;
  std::optional<SavedPage> load(const std::string& path, int group, bool with_bytes);
  void set_aside(const std::string& path, const BadPageFile& fault);

  std::string home_;
  std::mutex mutex_;
  std::map<std::string, std::chrono::steady_clock::time_point> quiet_until_;
  std::vector<std::string> warnings_;
};

// With its parents, for the owner alone. A failure shows when the folder is used.
void make_private_folder(const std::string& path);

}  // namespace rekindle
