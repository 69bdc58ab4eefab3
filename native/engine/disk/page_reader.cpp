#include "engine/disk/page_reader.h"

namespace rekindle {
namespace {

// Of pages that are read and not yet taken. Beyond it, each fetch may still have one.
constexpr size_t kMostUntakenBytes = size_t{32} << 20;
// So the disk works while a page is checked and copied.
constexpr int kPagesAhead = 8;
constexpr std::chrono::seconds kPatience{5};

}  // namespace

struct PageReader::Fetch {
  const Order order;

  // These belong to the reader's thread.
  bool surveyed = false;
  std::vector<PageLabel> path{};
  int target = 0;  // where the sequence can go on once all is read
  int next = 0;
  int announced = 0;

  std::deque<RestoredPage> pages{};
  bool done = false;
};

PageReader::~PageReader() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

// It goes first, because most turn out to need nothing.
std::shared_ptr<PageReader::Fetch> PageReader::open(Order order) {
  auto fetch = std::make_shared<Fetch>(Fetch{std::move(order)});
  const std::scoped_lock lock(mutex_);
  fetches_.push_front(fetch);
  changed_.notify_all();
  return fetch;
}

void PageReader::close(Fetch& fetch) {
  const std::scoped_lock lock(mutex_);
  fetch.done = true;
  for (const RestoredPage& page : std::exchange(fetch.pages, {})) waiting_bytes_ -= bytes_of(page);
  if (fetches_.remove_if([&](const auto& other) { return other.get() == &fetch; }) > 0) changed_.notify_all();
}

std::optional<RestoredPage> PageReader::take(Fetch& fetch, Clock::time_point until) {
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return fetch.done || !fetch.pages.empty(); };
  if (until > Clock::now()) changed_.wait_until(lock, until, has_news);
  if (fetch.pages.empty()) return std::nullopt;
  RestoredPage page = std::move(fetch.pages.front());
  fetch.pages.pop_front();
  waiting_bytes_ -= bytes_of(page);
  changed_.notify_all();
  return page;
}

bool PageReader::has_ended(const Fetch& fetch) const {
  const std::scoped_lock lock(mutex_);
  return fetch.done && fetch.pages.empty();
}

bool PageReader::is_stuck() const {
  const std::scoped_lock lock(mutex_);
  return busy_since_ && Clock::now() - *busy_since_ > kPatience;
}

size_t PageReader::bytes_of(const RestoredPage& page) const {
  size_t bytes = page.snapshot ? folder_.layout.page_bytes.back() : 0;
  for (size_t group = 0; group < page.groups.size(); group++)
    bytes += page.groups[group] ? folder_.layout.page_bytes[group] : 0;
  return bytes;
}

void PageReader::run() {
  const auto may_read = [&](const auto& fetch) { return fetch->pages.empty() || waiting_bytes_ < kMostUntakenBytes; };
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return stopping_ || std::ranges::any_of(fetches_, may_read); });
    if (stopping_) return;
    const auto turn = std::ranges::find_if(fetches_, may_read);
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the entry may be erased while the lock is open
    const std::shared_ptr<Fetch> fetch = *turn;
    fetches_.splice(fetches_.end(), fetches_, turn);
    busy_since_ = Clock::now();
    lock.unlock();
    if (!std::exchange(fetch->surveyed, true)) survey(*fetch);
    std::optional<RestoredPage> page = read_next(*fetch);
    lock.lock();
    busy_since_.reset();
    // A snapshot comes behind the pages.
    const bool is_last =
        !page || (folder_.layout.has_snapshots() ? page->snapshot != nullptr : fetch->next >= pages_for(fetch->target));
    if (page && !fetch->done) {
      waiting_bytes_ += bytes_of(*page);
      fetch->pages.push_back(std::move(*page));
    }
    fetch->done |= is_last;
    if (fetch->done) fetches_.remove(fetch);
    changed_.notify_all();
  }
}

void PageReader::survey(Fetch& fetch) {
  const Order& order = fetch.order;
  int matched = 0;
  for (Digest parent{}; matched < order.limit; matched += kPageTokens) {
    const std::span<const Token> rest = std::span(order.tokens).subspan(matched);
    const std::span<const Token> tokens = rest.first(std::min<size_t>(rest.size(), kPageTokens));
    const size_t index = fetch.path.size();
    const bool in_memory = index < order.keys.size();
    PageLabel label{parent, in_memory ? order.keys[index] : page_key(parent, tokens), {tokens.begin(), tokens.end()}};
    if (!in_memory && (tokens.size() < kPageTokens || !folder_.has(label))) {
      if (std::optional<PageLabel> last = folder_.closest(parent, tokens, std::max(0, order.resume - matched))) {
        matched += common_prefix(last->tokens, tokens);
        fetch.path.push_back(std::move(*last));
      }
      break;
    }
    parent = fetch.path.emplace_back(std::move(label)).key;
  }
  const auto has = [&](int group, int page) {
    PageLabel label = fetch.path[page];
    label.group = group;
    return folder_.has(label);
  };
  int target = last_resume_position(folder_.layout.retentions, std::min(matched, order.limit), order.resume, has);
  if (folder_.layout.has_snapshots()) target = last_snapshot(fetch, target).value_or(Found{}).position;
  if (target <= order.resume) return;
  fetch.target = target;
  fetch.next = pages_for(target);
  for (int group = 0; group < std::ssize(folder_.layout.retentions); group++)
    fetch.next = std::min(fetch.next, first_to_read(fetch, group));
  fetch.announced = fetch.next + 1;
}

// The first pages of a full group are in memory already.
int PageReader::first_to_read(const Fetch& fetch, int group) const {
  const Retention& retention = folder_.layout.retentions[group];
  return retention.is_full() ? static_cast<int>(fetch.order.keys.size()) : retention.first_page(fetch.target);
}

std::vector<PageLabel> PageReader::files_of(const Fetch& fetch, int index) const {
  std::vector<PageLabel> files;
  for (int group = 0; group < std::ssize(folder_.layout.retentions); group++) {
    if (index >= first_to_read(fetch, group)) files.emplace_back(fetch.path[index]).group = group;
  }
  return files;
}

std::optional<PageReader::Found> PageReader::last_snapshot(const Fetch& fetch, int limit) const {
  const Order& order = fetch.order;
  for (int page = pages_for(limit) - 1; page >= order.resume / kPageTokens; page--) {
    const int start = page * kPageTokens;
    const Digest& parent = fetch.path[page].parent;
    const std::span tokens = std::span(order.tokens).subspan(start, std::min(kPageTokens, limit - start));
    Found best{order.resume};
    for (const SnapshotPlace& place : order.snapshots) {
      if (place.parent == parent && common_prefix(place.tokens, tokens) == std::ssize(place.tokens))
        best.position = std::max(best.position, place.position);
    }
    for (PageLabel& label : folder_.snapshots_in(parent, tokens)) {
      const int position = start + static_cast<int>(label.tokens.size());
      if (position > best.position) best = {position, std::move(label)};
    }
    if (best.position > order.resume) return best;
  }
  return std::nullopt;
}

// A bad file is set aside, and an earlier one takes its place.
std::optional<RestoredPage> PageReader::read_snapshot(const Fetch& fetch, int limit) {
  for (auto found = last_snapshot(fetch, limit); found && found->file;
       found = last_snapshot(fetch, found->position - 1)) {
    std::optional<SavedPage> file = folder_.read(*found->file);
    if (file && !fetch.order.forgotten.contains(file->label.owner))
      return RestoredPage{(found->position - 1) / kPageTokens, std::move(file->label), {}, std::move(file->bytes)};
  }
  return std::nullopt;
}

std::optional<RestoredPage> PageReader::read_next(Fetch& fetch) {
  const int reached = std::min(fetch.target, fetch.next * kPageTokens);
  std::optional<RestoredPage> page = read_page(fetch);
  return page || !folder_.layout.has_snapshots() ? std::move(page) : read_snapshot(fetch, reached);
}

std::optional<RestoredPage> PageReader::read_page(Fetch& fetch) {
  const int end = pages_for(fetch.target);
  if (fetch.next >= end) return std::nullopt;
  for (; fetch.announced < std::min(end, fetch.next + kPagesAhead); fetch.announced++) {
    for (const PageLabel& label : files_of(fetch, fetch.announced)) folder_.read_ahead(label);
  }
  RestoredPage page;
  page.index = fetch.next++;
  page.groups.resize(folder_.layout.retentions.size());
  for (const PageLabel& label : files_of(fetch, page.index)) {
    std::optional<SavedPage> file = folder_.read(label);
    if (!file || fetch.order.forgotten.contains(file->label.owner)) return std::nullopt;
    page.groups[label.group] = std::move(file->bytes);
    if (label.group == 0) page.label = std::move(file->label);
  }
  // Only the last snapshot is read, but the system prompt's and the milestones must not age while their pages are in
  // use.
  if (const PageLabel& label = fetch.path[page.index]; folder_.layout.has_snapshots()) {
    for (const PageLabel& passed : folder_.snapshots_in(label.parent, label.tokens))
      folder_.stamp(passed, std::chrono::system_clock::now());
  }
  return page;
}

}  // namespace rekindle
