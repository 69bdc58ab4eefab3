#include "engine/disk/disk_space.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "engine/disk/page_file.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBlockBytes = 4096;
constexpr size_t kLeastDefault = size_t{8} << 30;
constexpr std::string_view kTranscripts = "transcripts";

// The folder may have been there before, with files of the user's.
bool is_ours(const std::string& name) {
  return name == kTranscripts || name == "set-aside" ||
         (name.size() == 2 * sizeof(Digest) && name.find_first_not_of("0123456789abcdef") == std::string::npos);
}

}  // namespace

size_t free_disk_bytes(const std::string& path) {
  // The folder itself is made by the first write.
  for (fs::path place = path;; place = place.parent_path()) {
    std::error_code error;
    const fs::space_info space = fs::space(place, error);
    if (!error) return space.available;
    if (!place.has_relative_path()) return 0;
  }
}

size_t DiskSpace::cost_of(size_t file_bytes) {
  return ((file_bytes + kBlockBytes - 1) / kBlockBytes + 1) * kBlockBytes;
}

// Another server may remove anything meanwhile, which must not end the walk. Links are not followed.
std::vector<DiskSpace::Entry> DiskSpace::list() const {
  std::vector<Entry> entries;
  for (std::vector<fs::path> folders{root_}; !folders.empty();) {
    std::error_code error, gone;
    const fs::path folder = std::move(folders.back());
    folders.pop_back();
    const bool is_root = folder == root_, has_transcripts = folder.parent_path().filename() == kTranscripts;
    fs::directory_iterator entry(folder, error);
    for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
      if (entry->is_symlink(gone) || (is_root && !is_ours(entry->path().filename()))) continue;
      if (entry->is_directory(gone)) {
        folders.push_back(entry->path());
        continue;
      }
      const int64_t stamp = entry->last_write_time(gone).time_since_epoch().count();
      const size_t bytes = entry->file_size(gone);
      if (!gone) entries.push_back({stamp, cost_of(bytes), entry->path(), has_transcripts});
    }
  }
  return entries;
}

// Never more than the disk has room for, or a full disk would keep its old pages and take no new ones.
size_t DiskSpace::budget_now() const {
  const size_t room = free_bytes_(root_) + used_;
  const size_t wanted = wanted_.bytes.value_or(std::min(std::max(2 * wanted_.context_bytes, kLeastDefault), room / 4));
  return std::min(wanted, std::max(room, kLeftForOthers) - kLeftForOthers);
}

void DiskSpace::remove(const Entry& entry) {
  if (unlink(entry.path.c_str()) != 0 && errno != ENOENT) return;
  give_back(entry.cost);
  fs::path folder = fs::path(entry.path).parent_path();
  while (folder != root_ && rmdir(folder.c_str()) == 0) folder = folder.parent_path();
}

void DiskSpace::sweep(size_t cost) {
  std::vector<Entry> entries = list();
  size_t used = 0;
  for (const Entry& entry : entries) used += entry.cost;
  used_ = used;
  budget_ = budget_now();
  written_since_sweep_ = 0;
  if (used + cost <= budget_) return;
  std::ranges::sort(entries, {}, &Entry::stamp);
  // A transcript is older than its pages, which are of little use without it. So the newest are spared.
  size_t spare = budget_ / 16;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (!entry->is_transcript || entry->cost > spare) continue;
    spare -= entry->cost;
    entry->stamp = INT64_MAX;
  }
  std::ranges::stable_sort(entries, {}, &Entry::stamp);
  for (const Entry& entry : entries) {
    if (used_ <= kept() && used_ + cost <= budget_) break;
    remove(entry);
  }
}

void DiskSpace::take_stock() {
  if (written_since_sweep_) budget_ = budget_now();
  if (!written_since_sweep_ || used_ > budget_) sweep(0);
}

void DiskSpace::claim(size_t cost) {
  take_stock();
  if (cost > wanted_.bytes.value_or(cost)) throw std::runtime_error("one page is larger than --kv-disk");
  if (cost > budget_) throw std::system_error(ENOSPC, std::generic_category());
  // Only a new look shows what other servers have written.
  if (used_ + cost > budget_ || written_since_sweep_ > budget_ / 16) sweep(cost);
  if (used_ + cost > budget_) throw std::runtime_error("older files cannot be removed");
  used_ += cost;
  written_since_sweep_ = written_since_sweep_.value_or(0) + cost;
}

void DiskSpace::forget(const std::set<SessionId>& sessions) {
  for (const Entry& entry : list()) {
    try {
      const std::unique_ptr<PageFile> file = PageFile::open(entry.path);
      if (file && sessions.contains(file->owner())) remove(entry);
    } catch (const std::runtime_error&) {
      continue;  // what cannot be opened cannot be restored either
    }
  }
}

}  // namespace rekindle
