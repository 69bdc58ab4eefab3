#include "engine/resumer.h"

#include <utility>

#include "engine/disk/restorer.h"

namespace rekindle {

bool Resumer::start(Sequence& sequence, const CacheMatch& match) {
  if (!sequence.times.started) {
    sequence.times.started = Clock::now();
    sequence.reuse.in_memory = match.resume;
  }
  if (restorer_ == nullptr || sequence.reuse.has_tried_disk || !restorer_->begin(sequence, match))
    return resume(sequence, match);
  sequence.state = SequenceState::kRestoring;
  return true;
}

bool Resumer::resume(Sequence& sequence, const CacheMatch& match) {
  if (!cache_.resume(sequence.lease, match)) return false;
  sequence.state = SequenceState::kRunning;
  sequence.reuse.has_tried_disk = false;
  if (const std::optional<int> in_memory = std::exchange(sequence.reuse.in_memory, std::nullopt)) {
    FinishEvent& report = sequence.report;
    report.cached_tokens = match.resume;
    report.restored_tokens = sequence.reuse.got_saved_pages ? std::max(0, match.resume - *in_memory) : 0;
    report.processed_tokens = match.resume;
    report.matched_tokens = match.path.matched;
    report.diverged = match.path.continues && match.path.matched < sequence.length();
    report.reuse = match.reason;
  }
  return true;
}

// Restored pages are in the cache like any others, so the cache alone decides where a sequence goes on.
std::vector<Sequence*> Resumer::restore(std::span<Sequence* const> sequences) {
  std::vector<Sequence*> restoring, without_room;
  bool alone = true;
  for (Sequence* sequence : sequences) {
    if (sequence->state == SequenceState::kRestoring) restoring.push_back(sequence);
    alone &= sequence->state != SequenceState::kRunning;
  }
  used_disk_ = !restoring.empty();
  if (!used_disk_) return {};
  for (Sequence* sequence : restorer_->advance(restoring, alone)) {
    restorer_->end(*sequence);
    cache_.drop_pages(sequence->lease);
    sequence->state = SequenceState::kWaiting;
    sequence->reuse.has_tried_disk = true;
    if (!resume(*sequence, cache_.find(sequence->tokens, sequence->reusable()))) without_room.push_back(sequence);
  }
  return without_room;
}

void Resumer::stop(Sequence& sequence) {
  if (std::exchange(sequence.state, SequenceState::kWaiting) == SequenceState::kRestoring) restorer_->end(sequence);
  cache_.release(sequence.lease, sequence.first_tokens(sequence.lease.computed));
}

}  // namespace rekindle
