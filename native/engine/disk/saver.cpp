#include "engine/disk/saver.h"

#include <unordered_set>
#include <utility>

namespace rekindle {
namespace {

// Evicted pages wait in up to this much memory, or in this many pages if they are larger. There is also room for all
// that two steps can evict: a step's last victims are the pages that its first ones build on.
constexpr size_t kMostWaitingBytes = size_t{64} << 20;
constexpr size_t kMostWaitingPages = 32;
// In idle time the writer gets little at once, so that it has ended soon after a request arrives.
constexpr size_t kIdleWaitingBytes = size_t{4} << 20;
constexpr std::chrono::milliseconds kLongestWait{2};

}  // namespace

Saver::Saver(KvCache& cache, PageWriter& writer, SnapshotSaver& snapshots)
    : cache_(cache),
      writer_(writer),
      snapshots_(snapshots),
      most_waiting_bytes_(
          std::max({kMostWaitingBytes, kMostWaitingPages * cache.page_bytes(0), 2 * cache.step_bytes()}) +
          2 * cache.snapshots().bytes()) {
  cache.tree().on_evict = [this](PrefixNode& node, int group) { evicting(node, group); };
}

Saver::~Saver() {
  cache_.tree().on_evict = nullptr;
  if (round_) round_->offer->withdrawn = true;
}

bool Saver::has_work() const { return saved_up_to_ != cache_.tree().clock() || !writer_.is_idle(); }

void Saver::prepare_for_exit() {
  if (!cache_.snapshots().has_states()) return;
  snapshots_.prepare_for_exit();
  saved_up_to_.reset();
  begin_round();
}

PageLabel Saver::label_of(const PrefixNode& node, int group) const {
  return {node.parent->key, node.key, node.tokens, group, node.owner, group == 0 ? cache_.draft_slots(node) : 0};
}

void Saver::write(PrefixNode& node, int group, Stamp when) {
  leaving_.push_back({{label_of(node, group), make_page_bytes(cache_.page_bytes(group))}, when, node.is_saved(group)});
  leaving_bytes_ += cache_.page_bytes(group);
  cache_.read_page(group, node.pages[group], leaving_.back().page.bytes.get());
  node.set_saved(group, true);
}

void Saver::flush() {
  cache_.finish_page_reads();
  for (auto& [page, when, was_saved] : std::exchange(leaving_, {})) writer_.write(std::move(page), when, was_saved);
  leaving_bytes_ = 0;
}

// A saved page brings its bytes along, in case its file has gone, but leaves half of the room to unsaved ones.
void Saver::evicting(PrefixNode& node, int group) {
  const bool saved = node.is_saved(group);
  if (waiting_bytes() >= most_waiting_bytes_) {
    skipped_ += saved ? 0 : 1;
  } else if (saved && waiting_bytes() >= most_waiting_bytes_ / 2) {
    writer_.write({label_of(node, group), nullptr}, std::chrono::system_clock::now(), true);
  } else {
    write(node, group, std::chrono::system_clock::now());
  }
}

// The folder is asked about saved pages too, because the budget or another server may have removed them.
void Saver::begin_round() {
  if (round_) round_->offer->withdrawn = true;
  Round& round = round_.emplace(Round{cache_.tree().clock(), writer_.failed(), std::make_shared<PageWriter::Offer>()});
  std::multimap<Digest, PageLabel> snapshots = snapshots_.wanted();
  std::unordered_set<const PrefixNode*> listed{cache_.tree().root()};
  for (PrefixNode* node : cache_.tree().used_since(saved_up_to_.value_or(0))) {
    std::vector<PrefixNode*> line;
    for (; listed.insert(node).second; node = node->parent) line.push_back(node);
    for (auto next = line.rbegin(); next != line.rend(); ++next) {
      for (int group = 0; group < std::ssize((*next)->pages); group++) {
        if ((*next)->pages[group] == kNoPage) continue;
        round.offer->labels.push_back(label_of(**next, group));
        round.nodes.push_back(*next);
      }
      // A snapshot follows its last page, since it is of no use without the pages.
      for (auto [entry, end] = snapshots.equal_range((*next)->parent->key); entry != end;) {
        if (common_prefix(entry->second.tokens, (*next)->tokens) < std::ssize(entry->second.tokens)) {
          ++entry;
          continue;
        }
        round.offer->labels.push_back(std::move(entry->second));
        round.nodes.push_back(nullptr);
        entry = snapshots.erase(entry);
      }
    }
  }
  writer_.offer(round.offer);
}

void Saver::work() {
  const uint64_t clock = cache_.tree().clock();
  if (saved_up_to_ == clock) return writer_.wait(kLongestWait);
  if (!round_ || round_->clock != clock) return begin_round();
  Round& round = *round_;
  const PageWriter::Offer& offer = *round.offer;
  if (!offer.answered) return writer_.wait(kLongestWait);
  const auto until = std::chrono::steady_clock::now() + kLongestWait;
  // After a failure the rest would fail too, and is of no use without the page before it.
  for (; round.next < offer.present.size() && writer_.failed() == round.failures; round.next++) {
    if (round.nodes[round.next] == nullptr) {
      if (offer.present[round.next]) continue;
      if (writer_.waiting_bytes() >= kIdleWaitingBytes) return writer_.wait(kLongestWait);
      if (!snapshots_.save_piece(offer.labels[round.next], offer.stamp_of(round.next))) return;
      continue;
    }
    PrefixNode& node = *round.nodes[round.next];
    const int group = offer.labels[round.next].group;
    // A page that had to be computed replaces its file, whose KV may be damaged behind a sound header.
    if (!offer.present[round.next]) node.set_saved(group, false);
    if (node.is_saved(group)) continue;
    if (writer_.waiting_bytes() >= std::max(kIdleWaitingBytes, 2 * cache_.page_bytes(0)))
      return writer_.wait(kLongestWait);
    if (std::chrono::steady_clock::now() >= until) return;
    write(node, group, offer.stamp_of(round.next));
    flush();
  }
  if (snapshots_.want_more()) return begin_round();
  saved_up_to_ = clock;
  round_.reset();
}

}  // namespace rekindle
