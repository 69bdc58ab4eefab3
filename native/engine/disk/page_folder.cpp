#include "engine/disk/page_folder.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

namespace rekindle {
namespace {

namespace fs = std::filesystem;

// Two digits for each token. Names start with it, so a listing tells which few files can share the most with a prompt.
std::string sketch_of(std::span<const Token> tokens) {
  std::vector<uint8_t> bytes;
  for (const Token token : tokens) bytes.push_back(static_cast<uint32_t>(token) * 0x9e3779b1U >> 24);
  return hex(bytes);
}

}  // namespace

void make_private_folder(const std::string& path) {
  if (mkdir(path.c_str(), 0700) == 0 || errno != ENOENT) return;
  const std::string parent = fs::path(path).parent_path();
  if (parent.empty() || parent == path) return;
  make_private_folder(parent);
  mkdir(path.c_str(), 0700);
}

PageFolder::PageFolder(DiskLayout from)
    : layout(std::move(from)), home_(layout.root + "/" + hex(layout.fingerprint.model)) {}

std::string PageFolder::path_of(const PageLabel& label) const {
  return folder_of(label.parent) + "/" + sketch_of(label.tokens) + "-" + hex(label.key) + "." +
         std::to_string(label.group);
}

PageLabel PageFolder::checked_label(PageFile& file, const std::string& path, int group) const {
  PageLabel label = file.label(layout.fingerprint, [&](int draft_slots) {
    return layout.saved_bytes({.group = group, .draft_slots = draft_slots});
  });
  if (path_of(label) != path) throw BadPageFile("foreign", "it holds another page than its name says");
  return label;
}

std::optional<SavedPage> PageFolder::load(const std::string& path, int group, bool with_bytes) {
  try {
    const std::unique_ptr<PageFile> file = PageFile::open(path);
    if (!file) return std::nullopt;
    PageLabel label = checked_label(*file, path, group);
    return SavedPage{std::move(label), with_bytes ? file->bytes() : nullptr};
  } catch (const BadPageFile& fault) {
    set_aside(path, fault);
  } catch (const std::system_error& error) {
    warn("read", "saved KV cannot be read, and is computed again: " + path + ": " + error.what());
  }
  return std::nullopt;
}

void PageFolder::set_aside(const std::string& path, const BadPageFile& fault) {
  const std::string folder = layout.root + "/set-aside";
  const std::string place = folder + "/" + fs::path(path).filename().string() + "." + fault.tag;
  make_private_folder(folder);
  // A full disk may have no room even for the new name.
  const bool moved = std::rename(path.c_str(), place.c_str()) == 0;
  if (!moved) std::remove(path.c_str());
  set_aside_files++;
  warn(fault.what(), std::string("a file of saved KV is set aside, and its tokens are computed again: ") +
                         fault.what() + " (" + (moved ? place : path) + ")");
}

std::optional<SavedPage> PageFolder::read(const PageLabel& wanted) { return load(path_of(wanted), wanted.group, true); }

bool PageFolder::has(const PageLabel& label) const {
  struct stat status{};
  return lstat(path_of(label).c_str(), &status) == 0;
}

std::optional<PageLabel> PageFolder::closest(const Digest& parent, std::span<const Token> tokens, int least) {
  const std::string sketch = sketch_of(tokens);
  std::vector<std::pair<int, std::string>> candidates;  // with the most that each can share
  std::error_code error;
  for (fs::directory_iterator entry(folder_of(parent), error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const auto most = static_cast<int>(std::ranges::mismatch(sketch, name).in1 - sketch.begin()) / 2;
    if (most > least && name.ends_with(".0")) candidates.emplace_back(most, name);
  }
  std::ranges::sort(candidates, std::greater());

  const auto has_windows = [&](PageLabel label) {
    label.group = static_cast<int>(layout.retentions.size()) - 1;
    return label.group == 0 || has(label);
  };
  std::optional<PageLabel> best;
  std::pair best_rank{least, true};
  for (const auto& [most, name] : candidates) {
    if (std::pair{most, true} <= best_rank) break;
    const std::optional<SavedPage> page = load(folder_of(parent) + "/" + name, 0, false);
    if (!page) continue;
    const std::pair rank{common_prefix(page->label.tokens, tokens), has_windows(page->label)};
    if (rank <= best_rank) continue;
    best = page->label;
    best_rank = rank;
  }
  return best;
}

std::vector<PageLabel> PageFolder::snapshots_in(const Digest& parent, std::span<const Token> tokens) const {
  std::vector<PageLabel> labels;
  const std::string suffix = "." + std::to_string(layout.snapshot_group());
  std::error_code error;
  for (fs::directory_iterator entry(folder_of(parent), error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const size_t count = name.find('-') / 2;
    if (!name.ends_with(suffix) || count == 0 || count > tokens.size()) continue;
    const std::span own = tokens.first(count);
    PageLabel label{parent, page_key(parent, own), {own.begin(), own.end()}, layout.snapshot_group()};
    if (path_of(label).ends_with(name)) labels.push_back(std::move(label));
  }
  return labels;
}

bool PageFolder::remove(const PageLabel& label) const { return std::remove(path_of(label).c_str()) == 0; }

void PageFolder::read_ahead(const PageLabel& label) const {
  try {
    if (const auto file = PageFile::open(path_of(label))) file->read_ahead();
  } catch (const std::runtime_error&) {
    return;  // the read itself reports it
  }
}

void PageFolder::stamp(const PageLabel& label, Stamp when) const {
  try {
    if (const auto file = PageFile::open(path_of(label), true)) file->stamp(when);
  } catch (const std::runtime_error&) {
    return;  // the file merely gives way sooner
  }
}

bool PageFolder::refresh(const PageLabel& label, Stamp when) const {
  const std::string path = path_of(label);
  try {
    const std::unique_ptr<PageFile> file = PageFile::open(path, true);
    if (!file) return false;
    const PageLabel found = checked_label(*file, path, label.group);
    if (found.owner != label.owner && found.owner != kNoSession) file->disown();
    file->stamp(when);
    return found.draft_slots >= label.draft_slots;
  } catch (const std::runtime_error&) {
    return false;
  }
}

void PageFolder::write(const SavedPage& page, Stamp when) const {
  PageLabel label = page.label;
  try {
    const std::unique_ptr<PageFile> old = PageFile::open(path_of(label));
    if (old && old->owner() != label.owner) label.owner = kNoSession;
  } catch (const BadPageFile&) {
    std::remove(path_of(label).c_str());
  }
  make_private_folder(folder_of(label.parent));
  PageFile::write(path_of(label), layout.fingerprint, label, {page.bytes.get(), layout.saved_bytes(label)}, when);
}

void PageFolder::warn(const std::string& topic, std::string line) {
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (now < quiet_until_[topic]) return;
  quiet_until_[topic] = now + std::chrono::minutes(1);
  warnings_.push_back(std::move(line));
}

std::vector<std::string> PageFolder::take_warnings() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(warnings_, {});
}

}  // namespace rekindle
