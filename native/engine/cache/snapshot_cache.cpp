#include "engine/cache/snapshot_cache.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "device/resources.h"

namespace rekindle {
namespace {

constexpr int kPeriodTokens = 256;
constexpr size_t kKeptPeriodic = 2;
// A small budget goes to a system prompt and the ends of a conversation or two.
constexpr int kLeastProtected = 5;
// The header of a reply is no longer than this.
constexpr int kFramingTokens = 16;
// A step can pass a milestone by this many.
constexpr int kMostDraftTokens = 64;

bool is_protected(SnapshotKind kind) { return kind >= SnapshotKind::kPromptEnd; }

StateId pop(std::vector<StateId>& ids) {
  const StateId id = ids.back();
  ids.pop_back();
  return id;
}

}  // namespace

SnapshotCache::SnapshotCache(Network& network, StateFollower* follower, bool warm_resume)
    : network_(network),
      follower_(follower),
      counts_{network.shape().states.running, warm_resume ? network.shape().states.snapshots : 0} {
  for (StateId id = counts_.total() - 1; id >= 0; id--)
    (id < counts_.running ? free_running_ : free_snapshots_).push_back(id);
  if (counts_.snapshots > 0) network_bytes_ = network.snapshot_bytes(counts_.running).size();
}

std::vector<Digest> SnapshotCache::along(const PrefixTree::Path& path, int limit) const {
  std::vector<Digest> keys;
  for (const auto& [key, snapshot] : snapshots_) {
    const SnapshotPlace& place = snapshot.place;
    if (place.position > std::min(limit, path.matched)) continue;
    const PrefixNode& node = *path.nodes[(place.position - 1) / kPageTokens];
    if (node.parent->key == place.parent && common_prefix(node.tokens, place.tokens) == std::ssize(place.tokens))
      keys.push_back(key);
  }
  std::ranges::sort(keys, {}, [&](const Digest& key) { return position_of(key); });
  return keys;
}

SnapshotKind SnapshotCache::kind_at(const User& user, int position) {
  if (position >= user.lease.prompt_length) return SnapshotKind::kPassing;
  if (position == user.lease.prompt_length - 1) return SnapshotKind::kPromptEnd;
  if (position == user.lease.system_end) return SnapshotKind::kSystem;
  return std::ranges::count(user.resume_points, position) > 0 ? SnapshotKind::kResumePoint : SnapshotKind::kPassing;
}

void SnapshotCache::copy(StateId from, StateId to) {
  network_.copy_state(from, to);
  if (follower_ != nullptr) follower_->state_copied(from, to);
}

// A new turn demotes its conversation's snapshots. The last turn's ends keep some rank for one more turn, because this
// request may be a side request, after which the conversation goes on from them.
void SnapshotCache::begin_turn(StateLease& lease, const Snapshot* resumed) {
  requests_++;
  if (lease.conversation == 0) {
    const bool continues = resumed != nullptr && resumed->ends_a_turn && resumed->kind != SnapshotKind::kSystem;
    lease.conversation = continues ? resumed->conversation : requests_;
  }
  for (auto& [key, snapshot] : snapshots_) {
    if (snapshot.conversation != lease.conversation || snapshot.kind == SnapshotKind::kSystem) continue;
    snapshot.kind = is_protected(snapshot.kind) ? SnapshotKind::kFormerEnd : SnapshotKind::kPassing;
  }
}

void SnapshotCache::resume(const User& user, std::span<const Digest> path, int branch_point) {
  StateLease& lease = user.lease;
  const Snapshot* resumed = path.empty() ? nullptr : &snapshots_.at(path.back());
  begin_turn(lease, resumed);
  lease.id = pop(free_running_);
  lease.branch_point = branch_point;
  lease.last = {}, lease.last_position = 0;
  for (const Digest& key : path) touch(user, key, kind_at(user, position_of(key)));
  if (resumed != nullptr) return copy(resumed->id, lease.id);
  network_.clear_state(lease.id);
  if (follower_ != nullptr) follower_->state_cleared(lease.id);
}

void SnapshotCache::touch(const User& user, const Digest& key, SnapshotKind kind) {
  Snapshot& snapshot = snapshots_.at(key);
  snapshot.used = requests_;
  if (snapshot.owner != user.session) snapshot.owner = kNoSession;
  if (kind > snapshot.kind) snapshot.kind = kind, snapshot.conversation = user.lease.conversation;
  if (user.lease.last == key) return;
  snapshot.previous = std::exchange(user.lease.last, key);
  snapshot.previous_position = std::exchange(user.lease.last_position, snapshot.place.position);
}

SegmentState SnapshotCache::plan(const User& user, int position, int certain_rows) {
  StateLease& lease = user.lease;
  SegmentState state{lease.id, certain_rows};
  for (int row = 0; row < certain_rows; row++) {
    const int after = position + row + 1;
    const SnapshotKind kind = kind_at(user, after);
    if (kind == SnapshotKind::kPassing && after != lease.branch_point && after % kMilestoneTokens != 0) continue;
    const StateId id = allocate(kind);
    if (id == kNoState) continue;
    lease.planned.push_back({after, id, kind});
    state.snapshots.push_back({row, id});
  }
  return state;
}

void SnapshotCache::advance(const User& user, int before, int position, const PlaceOf& place_of) {
  StateLease& lease = user.lease;
  for (const auto [after, id, kind] : std::exchange(lease.planned, {}))
    after <= position ? static_cast<void>(insert(user, place_of(after), id, kind)) : free_snapshots_.push_back(id);

  // A milestone or a periodic snapshot can fall among draft tokens, so it is copied once the step is settled.
  const auto passed = [&](int start, int period) {
    return position > start && (position - start) / period > (std::max(before, lease.last_position) - start) / period;
  };
  if (passed(0, kMilestoneTokens)) return take(user, place_of(position), SnapshotKind::kPassing);
  if (before < lease.prompt_length || !passed(lease.prompt_length, kPeriodTokens)) return;
  if (lease.periodic.size() == kKeptPeriodic) {
    const auto oldest = snapshots_.find(lease.periodic.front());
    if (oldest != snapshots_.end() && oldest->second.kind == SnapshotKind::kPeriodic) remove(oldest);
    lease.periodic.pop_front();
  }
  lease.periodic.push_back(place_of(position).key());
  take(user, place_of(position), SnapshotKind::kPeriodic);
}

void SnapshotCache::keep_end(const User& user, int position, const PlaceOf& place_of) {
  if (user.lease.id != kNoState && user.lease.is_sound && position > 0)
    take(user, place_of(position), SnapshotKind::kReplyEnd);
}

void SnapshotCache::take(const User& user, SnapshotPlace place, SnapshotKind kind) {
  if (const Digest key = place.key(); snapshots_.contains(key)) return touch(user, key, kind);
  const StateId id = allocate(kind);
  if (id == kNoState) return;
  copy(user.lease.id, id);
  insert(user, std::move(place), id, kind);
}

// Equal tokens give equal bits, so a snapshot that was there first stays.
Snapshot& SnapshotCache::insert(const User& user, SnapshotPlace place, StateId id, SnapshotKind kind) {
  const Digest key = place.key();
  const bool is_milestone = place.position / kMilestoneTokens > user.lease.last_position / kMilestoneTokens &&
                            place.position % kMilestoneTokens < kMostDraftTokens;
  const bool ends_a_turn = place.position >= user.lease.prompt_length - kFramingTokens;
  const auto [entry, is_new] = snapshots_.try_emplace(
      key, Snapshot{std::move(place), id, kind, user.session, user.lease.conversation, ends_a_turn});
  if (!is_new) free_snapshots_.push_back(id);
  entry->second.is_milestone |= is_milestone;
  touch(user, key, kind);
  return entry->second;
}

void SnapshotCache::release(StateLease& lease) {
  for (const StateLease::Planned& planned : std::exchange(lease.planned, {})) free_snapshots_.push_back(planned.id);
  if (lease.id != kNoState) free_running_.push_back(std::exchange(lease.id, kNoState));
}

// The loss of a snapshot costs the tokens back to the one before it, if it is ever wanted again. The ends of
// conversations and system prompts go last, but leave half of the room to the others.
SnapshotCache::Entry SnapshotCache::victim_for(SnapshotKind kind) {
  const auto worth = [&](const Snapshot& snapshot) {
    const int bonus = snapshot.kind > SnapshotKind::kPassing || snapshot.is_milestone ? kMilestoneTokens : 0;
    return (snapshot.place.position - snapshot.previous_position + bonus) /
           static_cast<double>(1 + requests_ - snapshot.used);
  };
  const auto age = [](const Snapshot& snapshot) { return std::pair{snapshot.used, snapshot.kind}; };
  auto cheapest = snapshots_.end(), oldest = snapshots_.end();
  int protected_count = 0;
  for (auto entry = snapshots_.begin(); entry != snapshots_.end(); ++entry) {
    if (is_protected(entry->second.kind)) {
      protected_count++;
      if (oldest == snapshots_.end() || age(entry->second) < age(oldest->second)) oldest = entry;
    } else if (cheapest == snapshots_.end() || worth(entry->second) < worth(cheapest->second)) {
      cheapest = entry;
    }
  }
  const int share = std::max(counts_.snapshots / 2, kLeastProtected);
  if (is_protected(kind)) return protected_count >= share || cheapest == snapshots_.end() ? oldest : cheapest;
  return protected_count > share ? oldest : cheapest;
}

StateId SnapshotCache::allocate(SnapshotKind kind) {
  if (free_snapshots_.empty()) {
    const auto victim = victim_for(kind);
    if (victim == snapshots_.end()) return kNoState;
    if (on_evict) on_evict(victim->second);
    remove(victim);
  }
  return pop(free_snapshots_);
}

SnapshotCache::Entry SnapshotCache::remove(Entry entry) {
  for (auto& [key, later] : snapshots_) {
    if (later.previous != entry->first) continue;
    later.previous = entry->second.previous, later.previous_position = entry->second.previous_position;
  }
  free_snapshots_.push_back(entry->second.id);
  return snapshots_.erase(entry);
}

void SnapshotCache::forget(SessionId session) {
  for (auto entry = snapshots_.begin(); entry != snapshots_.end();)
    entry = entry->second.owner == session ? remove(entry) : std::next(entry);
}

size_t SnapshotCache::bytes() const {
  return network_bytes_ +
         (network_bytes_ > 0 && follower_rows() != nullptr ? sizeof(float) * follower_rows()->width : 0);
}

void SnapshotCache::read(const Snapshot& snapshot, size_t first, std::span<std::byte> out) {
  const auto copy_part = [&](std::span<const std::byte> part, size_t offset) {
    const size_t begin = std::max(first, offset), end = std::min(first + out.size(), offset + part.size());
    if (begin < end) std::memcpy(&out[begin - first], &part[begin - offset], end - begin);
  };
  copy_part(network_.snapshot_bytes(snapshot.id), 0);
  if (first + out.size() <= network_bytes_) return;
  std::vector<float> row(follower_rows()->width);
  follower_rows()->read(snapshot.id, row);
  copy_part(std::as_bytes(std::span(row)), network_bytes_);
}

// A file does not say why it was saved. All but a system prompt's count as ends, so that the next turn retires them.
const Snapshot* SnapshotCache::adopt(const User& user, SnapshotPlace place, SessionId owner, const std::byte* bytes) {
  const SnapshotKind kind = place.position == user.lease.system_end ? SnapshotKind::kSystem : SnapshotKind::kReplyEnd;
  const StateId id = allocate(kind);
  if (id == kNoState) return nullptr;
  std::memcpy(network_.snapshot_bytes(id).data(), bytes, network_bytes_);
  if (Floats* rows = follower_rows()) {
    std::vector<float> row(rows->width);
    std::memcpy(row.data(), bytes + network_bytes_, sizeof(float) * row.size());
    rows->write(id, row);
  }
  StateLease stranger{.conversation = ++requests_};
  Snapshot& snapshot = insert({stranger, owner, {}}, std::move(place), id, kind);
  snapshot.is_saved = true;
  return &snapshot;
}

SnapshotStats SnapshotCache::stats() const {
  return {static_cast<int>(snapshots_.size()), static_cast<int>(free_snapshots_.size()),
          counts_.running - static_cast<int>(free_running_.size())};
}

}  // namespace rekindle
