#include "engine/disk/restorer.h"

namespace rekindle {
namespace {

constexpr std::chrono::milliseconds kSlice{5};
// Most answers are that there is nothing, and come well within this. So a warm turn does not lose a step.
constexpr std::chrono::milliseconds kFirstAnswer{1};

}  // namespace

bool Restorer::begin(Sequence& sequence, const CacheMatch& match) {
  if (match.resume >= sequence.reusable() || reader_.is_stuck()) return false;
  const auto first = match.path.nodes.begin();
  Job job{nullptr, {first, first + std::min(match.path.matched, sequence.next_scored) / kPageTokens}};
  PageReader::Order order{sequence.tokens, sequence.next_scored, match.resume, {}, writer_.being_forgotten()};
  for (const PrefixNode* node : job.nodes) order.keys.push_back(node->key);
  for (const auto& [key, snapshot] : cache_.snapshots().all()) order.snapshots.push_back(snapshot.place);
  cache_.anchor(sequence.lease, job.nodes);
  job.fetch = reader_.open(std::move(order));
  jobs_.emplace(&sequence, std::move(job));
  return true;
}

bool Restorer::adopt_snapshot(Sequence& sequence, const RestoredPage& page) {
  const PageLabel& label = page.label;
  const int position = page.index * kPageTokens + static_cast<int>(label.tokens.size());
  const Snapshot* snapshot = cache_.snapshots().adopt(sequence.lease.user(), {label.parent, label.tokens, position},
                                                      label.owner, page.snapshot.get());
  if (snapshot == nullptr) return false;
  snapshot_saver_.note_file(*snapshot);
  sequence.reuse.got_saved_pages = true;
  restored_snapshots_++;
  return true;
}

bool Restorer::adopt(Sequence& sequence, const Job& job, const RestoredPage& page) {
  if (page.snapshot) return adopt_snapshot(sequence, page);
  ForeignPage foreign{page.index, page.label.tokens, page.label.owner, page.label.draft_slots, {}};
  for (const PageBytes& bytes : page.groups) foreign.groups.push_back(bytes.get());
  if (!cache_.adopt(sequence.lease, page.index < std::ssize(job.nodes) ? job.nodes[page.index] : nullptr, foreign))
    return false;
  sequence.reuse.got_saved_pages = true;
  restored_ += std::ssize(foreign.groups) - std::ranges::count(foreign.groups, nullptr);
  return true;
}

std::vector<Sequence*> Restorer::advance(std::span<Sequence* const> sequences, bool alone) {
  const Clock::time_point start = Clock::now();
  std::vector<Sequence*> ended;
  // From the youngest, which may well need nothing, and must not wait for the slice of one that needs much.
  for (auto next = sequences.rbegin(); next != sequences.rend(); ++next) {
    Job& job = jobs_.at(*next);
    const bool may_wait = alone && ended.empty() && next + 1 == sequences.rend();
    Clock::time_point until = start + (may_wait ? kSlice : job.fresh ? kFirstAnswer : Clock::duration());
    job.fresh = false;
    bool has_room = true;
    while (const std::optional<RestoredPage> page = reader_.take(*job.fetch, until)) {
      has_room = adopt(**next, job, *page);
      if (!has_room || Clock::now() >= start + kSlice) break;
      if (!may_wait) until = start;
    }
    if (!has_room || reader_.has_ended(*job.fetch) || reader_.is_stuck()) ended.insert(ended.begin(), *next);
  }
  return ended;
}

void Restorer::end(Sequence& sequence) {
  reader_.close(*jobs_.at(&sequence).fetch);
  jobs_.erase(&sequence);
}

}  // namespace rekindle
