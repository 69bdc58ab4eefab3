// The recurrent states of a hybrid network: one for each running sequence, and snapshots from which others resume.
//
// A state cannot be cut back, so a prompt resumes at the last snapshot within its match. A snapshot is named as a page
// is, by the tokens before it, so it can outlive its pages in memory and still be found once they are restored.
#pragma once
#include <deque>
#include <map>

#include "engine/cache/prefix_tree.h"
#include "engine/request.h"
#include "model/network.h"

namespace rekindle {

class Floats;

// There is a snapshot at each multiple of this, which bounds what any edit costs.
inline constexpr int kMilestoneTokens = 8192;

// From the least valuable to the most.
enum class SnapshotKind : uint8_t {
  kPassing,
  kPeriodic,   // within a reply, of which a client may keep only a part
  kFormerEnd,  // of its conversation's previous turn
  kResumePoint,
  kPromptEnd,  // before the prompt's last token
  kReplyEnd,   // or where a request was cancelled or preempted
  kSystem,
};

struct SnapshotPlace {
  Digest parent;              // the key of the last page before `tokens`
  std::vector<Token> tokens;  // 1 to kPageTokens
  int position;

  [[nodiscard]] Digest key() const { return page_key(parent, tokens); }
};

struct Snapshot {
  SnapshotPlace place;
  StateId id;
  SnapshotKind kind;
  SessionId owner;        // if nobody else has used it
  uint64_t conversation;  // shared by the turns that go on from each other
  bool ends_a_turn;       // so a prompt that resumes here continues that conversation
  Digest previous;        // the last snapshot before it, and that one's position
  int previous_position;
  uint64_t used;  // a count of requests
  bool is_milestone = false;
  bool is_saved = false;
};

// A sequence's part in the cache.
struct StateLease {
  struct Planned {
    int position;
    StateId id;
    SnapshotKind kind;
  };

  int prompt_length = 0;
  int system_end = 0;
  bool is_sound = true;  // false once the state may be out of step with the pages
  StateId id = kNoState;
  uint64_t conversation = 0;
  int branch_point = 0;  // where its prompt left the tree
  Digest last{};         // its last snapshot, and that one's position
  int last_position = 0;
  std::vector<Planned> planned{};  // for the step that is under way
  std::deque<Digest> periodic{};
};

// A drafter that keeps one row of floats with each recurrent state, as an MTP head keeps the target's last hidden row.
class StateFollower {
 public:
  StateFollower() = default;
  StateFollower(const StateFollower&) = delete;
  StateFollower& operator=(const StateFollower&) = delete;
  virtual ~StateFollower() = default;

  virtual void state_cleared(StateId /*id*/) {}
  virtual void state_copied(StateId /*from*/, StateId /*to*/) {}
  [[nodiscard]] virtual Floats* state_rows() const { return nullptr; }
};

// For a network without states, no call but `has_states` and `stats` is needed.
class SnapshotCache {
 public:
  // A sequence, as the cache sees it.
  struct User {
    StateLease& lease;
    SessionId session;
    std::span<const int> resume_points;
  };
  using PlaceOf = std::function<SnapshotPlace(int position)>;

  // `follower` may be null.
  SnapshotCache(Network& network, StateFollower* follower, bool warm_resume);

  [[nodiscard]] bool has_states() const { return counts_.running > 0; }
  // The keys of those on the path up to `limit`, in order of position.
  [[nodiscard]] std::vector<Digest> along(const PrefixTree::Path& path, int limit) const;
  [[nodiscard]] int position_of(const Digest& key) const { return snapshots_.at(key).place.position; }

  // Gives the sequence a state: that of the path's last snapshot, or an empty one.
  void resume(const User& user, std::span<const Digest> path, int branch_point);
  // Chooses the snapshots that a step takes among its certain rows.
  SegmentState plan(const User& user, int position, int certain_rows);
  // After a step that took the sequence from `before` to `position`.
  void advance(const User& user, int before, int position, const PlaceOf& place_of);
  // Keeps the state of a sequence that stops.
  void keep_end(const User& user, int position, const PlaceOf& place_of);
  void release(StateLease& lease);
  void forget(SessionId session);

  // These serve the disk. A snapshot's bytes are the network's, and then the follower's row.
  [[nodiscard]] std::map<Digest, Snapshot>& all() { return snapshots_; }
  [[nodiscard]] size_t bytes() const;
  void read(const Snapshot& snapshot, size_t first, std::span<std::byte> out);
  // Null if there is no room.
  const Snapshot* adopt(const User& user, SnapshotPlace place, SessionId owner, const std::byte* bytes);
  [[nodiscard]] uint64_t requests() const { return requests_; }
  // Called for a snapshot that is about to give way.
  std::function<void(const Snapshot&)> on_evict;

  [[nodiscard]] SnapshotStats stats() const;

 private:
  using Entry = std::map<Digest, Snapshot>::iterator;

  [[nodiscard]] static SnapshotKind kind_at(const User& user, int position);
  [[nodiscard]] Floats* follower_rows() const { return follower_ != nullptr ? follower_->state_rows() : nullptr; }
  void copy(StateId from, StateId to);
  void take(const User& user, SnapshotPlace place, SnapshotKind kind);
  Snapshot& insert(const User& user, SnapshotPlace place, StateId id, SnapshotKind kind);
  void touch(const User& user, const Digest& key, SnapshotKind kind);
  void begin_turn(StateLease& lease, const Snapshot* resumed);
  // kNoState if none may give way to one of this kind.
  StateId allocate(SnapshotKind kind);
  Entry victim_for(SnapshotKind kind);
  Entry remove(Entry entry);

  Network& network_;
  StateFollower* follower_;
  const StateCounts counts_;
  size_t network_bytes_ = 0;
  // The lowest ids are last, so memory that is never needed is never touched.
  std::vector<StateId> free_running_, free_snapshots_;
  std::map<Digest, Snapshot> snapshots_;
  uint64_t requests_ = 0;
};

}  // namespace rekindle
