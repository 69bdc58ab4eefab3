#include "engine/disk/page_writer.h"

namespace rekindle {

PageWriter::PageWriter(PageFolder& folder, DiskBudget budget)
    : folder_(folder), space_(folder.layout.root, budget), thread_([this] { run(); }) {}

PageWriter::~PageWriter() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

size_t PageWriter::memory_of(const Job& job) const {
  const auto* write = std::get_if<Write>(&job);
  if (write == nullptr) return 0;
  const size_t bytes = write->page.bytes ? folder_.layout.page_bytes[write->page.label.group] : 0;
  return bytes + sizeof(Job) + sizeof(Token) * kPageTokens;
}

size_t PageWriter::cost_of(const PageLabel& label) const {
  return DiskSpace::cost_of(PageFile::size_for(folder_.layout.saved_bytes(label)));
}

void PageWriter::post(Job job) {
  const std::scoped_lock lock(mutex_);
  waiting_bytes_ += memory_of(job);
  jobs_.push_back(std::move(job));
  changed_.notify_all();
}

// Sessions in a row share one walk through the folder.
void PageWriter::forget(SessionId session) {
  const std::scoped_lock lock(mutex_);
  if (jobs_.size() < 2 || !std::holds_alternative<std::set<SessionId>>(jobs_.back()))
    jobs_.emplace_back(std::set<SessionId>());
  if (std::get<std::set<SessionId>>(jobs_.back()).insert(session).second) being_forgotten_[session]++;
  changed_.notify_all();
}

std::set<SessionId> PageWriter::being_forgotten() const {
  const std::scoped_lock lock(mutex_);
  std::set<SessionId> sessions;
  for (const auto& [session, times] : being_forgotten_) sessions.insert(session);
  return sessions;
}

size_t PageWriter::waiting_bytes() const {
  const std::scoped_lock lock(mutex_);
  return waiting_bytes_;
}

bool PageWriter::is_idle() const {
  const std::scoped_lock lock(mutex_);
  return jobs_.empty();
}

void PageWriter::wait(std::chrono::milliseconds most) const {
  std::unique_lock lock(mutex_);
  if (!jobs_.empty()) changed_.wait_for(lock, most);
}

void PageWriter::run() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    Job& job = jobs_.front();
    const size_t memory = memory_of(job);
    const auto* sessions = std::get_if<std::set<SessionId>>(&job);
    // What a user has deleted must not outlive the process.
    const bool wanted = !stopping_ || sessions != nullptr;
    lock.unlock();
    if (wanted) std::visit([this](const auto& known) { carry_out(known); }, job);
    if (auto* write = std::get_if<Write>(&job)) write->page.bytes.reset();
    lock.lock();
    for (const SessionId session : sessions != nullptr ? *sessions : std::set<SessionId>()) {
      if (--being_forgotten_[session] == 0) being_forgotten_.erase(session);
    }
    waiting_bytes_ -= memory;
    jobs_.pop_front();
    changed_.notify_all();
  }
}

void PageWriter::carry_out(const std::shared_ptr<Offer>& offer) {
  space_.take_stock();
  size_t total = 0;
  for (const PageLabel& label : offer->labels) {
    total += cost_of(label);
    // The first is tried in any case, so that the log says why nothing is saved.
    if ((total > space_.kept() && !offer->present.empty()) || offer->withdrawn) break;
    offer->present.push_back(folder_.refresh(label, offer->stamp_of(offer->present.size())));
  }
  offer->answered = true;
}

void PageWriter::carry_out(const PageLabel& unwanted) {
  if (folder_.remove(unwanted)) space_.give_back(cost_of(unwanted));
}

void PageWriter::carry_out(const Write& write) {
  if ((write.was_saved && folder_.refresh(write.page.label, write.when)) || !write.page.bytes) return;
  try {
    space_.claim(cost_of(write.page.label));
    folder_.write(write.page, write.when);
    (write.page.label.group == folder_.layout.snapshot_group() ? saved_snapshots_ : saved_)++;
  } catch (const std::runtime_error& error) {
    failed_++;
    folder_.warn("write",
                 "KV cannot be saved in " + folder_.layout.root + ", and stays in memory alone: " + error.what());
  }
}

}  // namespace rekindle
