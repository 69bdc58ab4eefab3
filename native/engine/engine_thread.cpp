#include "engine/engine_thread.h"

#include <algorithm>

namespace rekindle {

namespace {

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

void EngineThread::provide_masks(RequestId id, std::vector<Mask> masks) {
  runtime_->engine.provide_masks(id, std::move(masks));
  post([](Engine& /*woken*/) {});
}

void EngineThread::provide_pixels(RequestId id, int picture, std::vector<uint8_t> pixels) {
  post([id, picture, pixels = std::move(pixels)](Engine& engine) mutable {
    engine.provide_pixels(id, picture, std::move(pixels));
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
  for (bool busy = false; run_commands(!busy);) {
    report(false);
    busy = step();
    report(!busy);
  }
  // A device is freed by the thread that drove it.
  runtime_.reset();
}

bool EngineThread::run_commands(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) posted_.wait(lock, [&] { return stopping_ || !commands_.empty(); });
  if (stopping_) return false;
  const std::vector<Command> commands = std::exchange(commands_, {});
  lock.unlock();
  for (const Command& command : commands) command(runtime_->engine);
  return true;
}

bool EngineThread::step() {
  if (failure_) {
    runtime_->engine.fail_all(*failure_);
    return false;
  }
  try {
    return runtime_->engine.step([this] { report(true); });
  } catch (const std::exception& error) {
    // Nothing that the device holds can be trusted any more.
    failure_ = error.what();
    runtime_->engine.fail_all(*failure_);
    report(false);
    held_.emplace_back(FatalEvent{*failure_});
    return false;
  }
}

void EngineThread::report(bool everything) {
  {
    const std::scoped_lock lock(mutex_);
    stats_ = runtime_->engine.stats();
  }
  for (Event& event : runtime_->engine.take_events()) {
    auto* tokens = std::get_if<TokensEvent>(&event);
    everything |= tokens == nullptr || tokens->first;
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
