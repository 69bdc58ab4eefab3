#include "engine/scheduler.h"

#include <algorithm>

namespace rekindle {

namespace {

std::unique_ptr<Sequence> take(std::deque<std::unique_ptr<Sequence>>& queue, const Sequence& sequence) {
  const auto place = std::ranges::find(queue, &sequence, &std::unique_ptr<Sequence>::get);
  std::unique_ptr<Sequence> taken = std::move(*place);
  queue.erase(place);
  return taken;
}

}  // namespace

// Computing fewer tokens twice costs less than waiting a step for them.
constexpr int kWorthWaitingFor = 16;

std::vector<Sequence*> Scheduler::sequences() const {
  std::vector<Sequence*> all;
  for (const auto* queue : {&running_, &waiting_}) {
    for (const auto& sequence : *queue) all.push_back(sequence.get());
  }
  return all;
}

std::unique_ptr<Sequence> Scheduler::remove(const Sequence& sequence) {
  std::unique_ptr<Sequence> removed = take(sequence.state == SequenceState::kWaiting ? waiting_ : running_, sequence);
  resumer_.stop(*removed);
  return removed;
}

bool Scheduler::should_wait_for_prefix(const Sequence& sequence, int resume) {
  if (!cache_.warm_resume()) return false;
  for (const auto& other : running_) {
    if (other->pending() <= 1 || other->is_paused) continue;
    const int shared = common_prefix(other->tokens, sequence.first_tokens(sequence.reusable()));
    if (shared <= other->lease.computed || shared - resume < kWorthWaitingFor) continue;
    std::vector<int>& points = other->lease.resume_points;
    if (std::find(points.begin(), points.end(), shared) == points.end()) points.push_back(shared);
    return true;
  }
  return false;
}

void Scheduler::admit() {
  for (auto next = waiting_.begin(); next != waiting_.end() && running() < limits_.segments;) {
    Sequence& sequence = **next;
    const CacheMatch match = cache_.find(sequence.tokens, sequence.reusable());
    if (should_wait_for_prefix(sequence, match.resume)) {
      ++next;
      continue;
    }
    int promised = 0;
    for (const auto& other : running_) promised += KvCache::shortfall(other->lease, other->length() + 1);
    if (!running_.empty() && !cache_.has_room(match, sequence.length() + 1, promised)) return;
    if (!resumer_.start(sequence, match)) return;
    running_.push_back(std::move(*next));
    next = waiting_.erase(next);
  }
}

void Scheduler::requeue(const Sequence& sequence) { waiting_.push_front(take(running_, sequence)); }

std::vector<Work> Scheduler::share_rows(bool holds_prompts) const {
  std::vector<Work> shares;
  int scored_left = limits_.scored_rows;
  const auto grant = [&](Work& work, int most) {
    const Sequence& sequence = *work.sequence;
    const int unscored = sequence.next_scored - sequence.lease.computed;
    work.rows = std::min({most, sequence.ready(), unscored + (sequence.grammar.masks_late ? 0 : scored_left)});
    work.scored = std::max(0, work.rows - unscored);
    scored_left -= work.scored;
    return work.rows;
  };
  bool streaming = false;
  for (const auto& sequence : running_) {
    Work& work = shares.emplace_back(Work{sequence.get(), 0, 0});
    if (sequence->pending() == 1) streaming |= grant(work, 1) > 0;
  }
  if (!streaming || !holds_prompts) share_chunk(shares, streaming ? chunks_.beside_streams : chunks_.alone, grant);
  return shares;
}

// The shortest prompt goes first, so that a warm turn does not wait behind a cold one. A quarter of the chunk is kept
// for the oldest, so that no long one starves.
void Scheduler::share_chunk(std::vector<Work>& shares, int chunk, const Grant& grant) const {
  const auto pending = [](const Work* work) { return work->sequence->pending(); };
  std::vector<Work*> by_age;
  for (Work& work : shares) {
    if (pending(&work) > 1 && work.sequence->ready() > 0) by_age.push_back(&work);
  }
  std::vector<Work*> by_length = by_age;
  std::ranges::stable_sort(by_length, {}, pending);

  int left = chunk, ending = 0;
  for (Work* work : by_length) {
    const bool oldest_waits = work != by_age.front() && by_age.front()->rows == 0;
    const int most = left - (oldest_waits ? (chunk + 3) / 4 : 0);
    if (work != by_length.front() && pending(work) > most) continue;
    left -= grant(*work, most);
    if (work->rows == pending(work)) ending += work->rows;
  }
  // Every further row delays the first token of the prompts that end in this step.
  if (ending > 0) left = std::min(left, std::max(ending / 3, (chunks_.beside_streams + 3) / 4));
  for (Work* work : by_age) {
    if (work->rows == 0) left -= grant(*work, left);
  }
}

void Scheduler::trim_to_tiles(std::vector<Work>& plan) const {
  int rows = 0;
  for (const Work& work : plan) rows += work.rows;
  const int excess = rows % chunks_.tile_rows;
  if (rows - excess < chunks_.beside_streams) return;
  // A prompt that would end in this step is left whole, or its first token would come a step later.
  const auto chunk = std::ranges::find_if(plan, [&](const Work& work) {
    return !work.is_image && work.rows > excess && work.rows < work.sequence->pending();
  });
  if (chunk == plan.end()) return;
  chunk->rows -= excess;
  chunk->scored = std::max(chunk->scored - excess, 0);
}

// A chunk ends before an image whose rows see each other. The image then takes a step whole, one image to a step.
void Scheduler::keep_images_whole(std::vector<Work>& shares) {
  bool has_image = false;
  for (Work& work : shares) {
    const Sequence& sequence = *work.sequence;
    if (sequence.first_unread_image() == sequence.request.images.size()) continue;
    const Image& image = sequence.request.images[sequence.first_unread_image()];
    const int before = image.position - sequence.lease.computed;
    if (work.rows <= before) continue;
    work.is_image = before == 0 && !std::exchange(has_image, true);
    work.rows = work.is_image ? image.rows : before, work.scored = 0;
  }
}

void Scheduler::preempt_youngest() {
  waiting_.push_front(remove(*running_.back()));
  preemptions_++;
}

std::vector<Work> Scheduler::plan(bool holds_prompts) {
  for (;; preempt_youngest()) {
    std::vector<Work> shares = share_rows(holds_prompts);
    if (cache_.has_whole_images()) keep_images_whole(shares);
    std::erase_if(shares, [](const Work& work) { return work.rows == 0; });
    const auto gets_pages = [&](const Work& work) {
      return cache_.reserve(work.sequence->lease, work.sequence->lease.computed + work.rows);
    };
    if (std::all_of(shares.begin(), shares.end(), gets_pages)) return shares;
  }
}

}  // namespace rekindle
