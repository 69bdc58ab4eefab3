#include "engine/engine_thread.h"

#include <algorithm>

namespace rekindle {

namespace {

// An agent's next request often follows at once, and should have the machine to itself.
constexpr std::chrono::milliseconds kIdleBeforeSaving{500};

// A delivery costs the two Node processes over a millisecond. If they have no CPU of their own, the engine waits.
std::chrono::milliseconds bundle_time(const OpenedDevice& opened) {
  return std::chrono::milliseconds(opened.takes_every_cpu ? 100 : 25);
}

}  // namespace

EngineThread::~EngineThread() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_one();
  thread_.join();
}

void EngineThread::submit(Request request) {
  runtime_->engine.validate(request);
  post([request = std::move(request), now = Clock::now()](Engine& engine) mutable {
    engine.submit(std::move(request), now);
  });
}

void EngineThread::cancel(RequestId id) {
  post([id](Engine& engine) { engine.cancel(id); });
}

void EngineThread::set_paused(RequestId id, bool is_paused) {
  post([id, is_paused](Engine& engine) { engine.set_paused(id, is_paused); });
}

void EngineThread::provide_masks(RequestId id, std::vector<Mask> masks) {
  runtime_->engine.provide_masks(id, std::move(masks));
  post([](Engine& /*woken*/) {});
}

void EngineThread::provide_pixels(RequestId id, int image, std::vector<uint8_t> pixels) {
  post([id, image, pixels = std::move(pixels)](Engine& engine) mutable {
    engine.provide_pixels(id, image, std::move(pixels));
  });
}

void EngineThread::forget_session(std::string name) {
  post([name = std::move(name)](Engine& engine) { engine.forget_session(name); });
}

EngineStats EngineThread::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void EngineThread::post(Command command) {
  {
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(command));
  }
  posted_.notify_one();
}

void EngineThread::run() {
  try {
    runtime_ = std::exchange(callbacks_.load, nullptr)();
  } catch (const std::exception& error) {
    callbacks_.loaded(error.what());
    return;
  }
  report(true);
  callbacks_.loaded(std::nullopt);
  use_device([this] { runtime_->open_disk(); });
  report(true);
  for (bool busy = false;; report(!busy)) {
    if (!busy) wait_for_commands();
    if (!run_commands()) break;
    report(false);
    busy = step();
  }
  save_at_exit();
  // A device is freed by the thread that drove it.
  runtime_.reset();
}

void EngineThread::wait_for_commands() {
  const auto has_news = [this] { return stopping_ || !commands_.empty(); };
  const auto stays_quiet = [&](std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return time.count() == 0 ? !has_news() : !posted_.wait_for(lock, time, has_news);
  };
  for (auto time = kIdleBeforeSaving; wants_to_save() && stays_quiet(time); time = {}) {
    use_device([this] { runtime_->engine.save_some(); });
    report(true);
  }
  // The writer may have ended since the last report.
  report(true);
  std::unique_lock lock(mutex_);
  posted_.wait(lock, has_news);
}

// Also the last ones, since a session that was deleted must not be saved.
bool EngineThread::run_commands() {
  std::unique_lock lock(mutex_);
  const bool goes_on = !stopping_;
  const std::vector<Command> commands = std::exchange(commands_, {});
  lock.unlock();
  for (const Command& command : commands) command(runtime_->engine);
  return goes_on;
}

void EngineThread::save_at_exit() {
  runtime_->engine.fail_all("the engine is closing");
  if (!failure_) runtime_->engine.prepare_for_exit();
  for (const Clock::time_point until = Clock::now() + runtime_->save_at_exit; wants_to_save() && Clock::now() < until;)
    use_device([this] { runtime_->engine.save_some(); });
}

bool EngineThread::step() {
  bool busy = false;
  if (failure_) {
    runtime_->engine.fail_all(*failure_);
  } else {
    use_device([&] { busy = runtime_->engine.step([this] { report(true); }); });
  }
  return busy;
}

void EngineThread::use_device(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    // Nothing that the device holds can be trusted any more.
    failure_ = error.what();
    runtime_->engine.fail_all(*failure_);
    report(false);
    held_.emplace_back(FatalEvent{*failure_});
  }
}

void EngineThread::report(bool everything) {
  {
    const std::scoped_lock lock(mutex_);
    stats_ = runtime_->stats();
  }
  for (Event& event : runtime_->take_events()) {
    auto* tokens = std::get_if<TokensEvent>(&event);
    everything |= tokens != nullptr ? tokens->first : !std::holds_alternative<ProgressEvent>(event);
    const auto earlier = std::find_if(held_.begin(), held_.end(), [&](const Event& held) {
      return tokens != nullptr && std::holds_alternative<TokensEvent>(held) &&
             std::get<TokensEvent>(held).id == tokens->id;
    });
    if (earlier == held_.end()) {
      held_.push_back(std::move(event));
    } else {
      std::move(tokens->tokens.begin(), tokens->tokens.end(),
                std::back_inserter(std::get<TokensEvent>(*earlier).tokens));
    }
  }
  if (held_.empty() || (!everything && Clock::now() - last_delivery_ < bundle_time(runtime_->opened))) return;
  last_delivery_ = Clock::now();
  callbacks_.deliver(std::exchange(held_, {}));
}

}  // namespace rekindle
