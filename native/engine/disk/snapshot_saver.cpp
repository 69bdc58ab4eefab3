#include "engine/disk/snapshot_saver.h"

#include <algorithm>
#include <utility>

namespace rekindle {
namespace {

// A request that arrives waits for one piece at most.
constexpr size_t kPieceBytes = size_t{4} << 20;
// Older files are left to the disk's budget.
constexpr size_t kMostReplaceable = 1024;

bool is_lasting(const Snapshot& snapshot) { return snapshot.kind == SnapshotKind::kSystem || snapshot.is_milestone; }

}  // namespace

SnapshotSaver::SnapshotSaver(SnapshotCache& snapshots, PageWriter& writer, int group, SnapshotAllowance allowance)
    : snapshots_(snapshots), writer_(writer), group_(group), allowance_(allowance), balance_(allowance.most) {
  snapshots.on_evict = [this](const Snapshot& snapshot) { evicting(snapshot); };
}

PageLabel SnapshotSaver::label_of(const Snapshot& snapshot) const {
  return {snapshot.place.parent, snapshot.place.key(), snapshot.place.tokens, group_, snapshot.owner};
}

std::multimap<Digest, PageLabel> SnapshotSaver::wanted() const {
  const SnapshotKind least = wants_resume_points_ ? SnapshotKind::kResumePoint : SnapshotKind::kPromptEnd;
  std::vector<const Snapshot*> chosen;
  for (const auto& [key, snapshot] : snapshots_.all()) {
    if (snapshot.kind >= least || is_lasting(snapshot)) chosen.push_back(&snapshot);
  }
  std::ranges::sort(chosen, {}, [](const Snapshot* snapshot) { return snapshot->place.position; });
  std::multimap<Digest, PageLabel> labels;
  for (const Snapshot* snapshot : chosen) labels.emplace(snapshot->place.parent, label_of(*snapshot));
  return labels;
}

bool SnapshotSaver::is_allowed() {
  const uint64_t requests = snapshots_.requests() - std::exchange(counted_requests_, snapshots_.requests());
  balance_ = std::min(balance_ + requests * allowance_.per_request, std::max(allowance_.most, snapshots_.bytes()));
  return is_exiting_ || balance_ >= snapshots_.bytes();
}

bool SnapshotSaver::save_piece(const PageLabel& label, Stamp when) {
  const auto found = snapshots_.all().find(label.key);
  if (found == snapshots_.all().end() || !is_allowed()) return true;
  const size_t size = snapshots_.bytes();
  if (!copy_.bytes || copy_.key != label.key) copy_ = {label.key, make_page_bytes(size)};
  const size_t count = std::min(kPieceBytes, size - copy_.done);
  snapshots_.read(found->second, copy_.done, {copy_.bytes.get() + copy_.done, count});
  copy_.done += count;
  if (copy_.done < size) return false;
  found->second.is_saved = true;
  hand_over(found->second, std::exchange(copy_, {}).bytes, when);
  return true;
}

// A server that is never idle would otherwise lose the ends of conversations that have paused.
void SnapshotSaver::evicting(const Snapshot& snapshot) {
  const size_t size = snapshots_.bytes();
  const bool is_wanted = snapshot.kind > SnapshotKind::kPromptEnd || is_lasting(snapshot);
  if (!is_wanted || snapshot.is_saved || writer_.waiting_bytes() > std::max(size, kPieceBytes) || !is_allowed()) return;
  PageBytes bytes = make_page_bytes(size);
  snapshots_.read(snapshot, 0, {bytes.get(), size});
  hand_over(snapshot, std::move(bytes), std::chrono::system_clock::now());
}

void SnapshotSaver::hand_over(const Snapshot& snapshot, PageBytes bytes, Stamp when) {
  balance_ -= std::min(balance_, snapshots_.bytes());
  writer_.write({label_of(snapshot), std::move(bytes)}, when, false);
  if (is_lasting(snapshot)) return;
  const auto is_replaced = [&](const File& file) {
    const auto kept = snapshots_.all().find(file.label.key);
    return file.conversation == snapshot.conversation &&
           (kept == snapshots_.all().end() || kept->second.kind < SnapshotKind::kResumePoint);
  };
  // The newest of the old files stays, in case this request was a side request, or its file cannot be written.
  auto older = std::ranges::count_if(replaceable_, is_replaced) - 1;
  for (auto file = replaceable_.begin(); older > 0;) {
    if (!is_replaced(*file)) {
      ++file;
      continue;
    }
    if (const auto kept = snapshots_.all().find(file->label.key); kept != snapshots_.all().end())
      kept->second.is_saved = false;
    writer_.remove(file->label);
    file = replaceable_.erase(file), older--;
  }
  note_file(snapshot);
}

void SnapshotSaver::note_file(const Snapshot& snapshot) {
  if (is_lasting(snapshot)) return;
  replaceable_.push_back({snapshot.conversation, label_of(snapshot)});
  if (replaceable_.size() > kMostReplaceable) replaceable_.pop_front();
}

}  // namespace rekindle
