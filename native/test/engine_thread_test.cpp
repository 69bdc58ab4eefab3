// The engine's thread, driven from others as the addon drives it.
#include "engine/engine_thread.h"

#include <future>

#include "device/reference/reference_device.h"
#include "test/harness.h"
#include "test/random_model.h"
#include "test/saved_kv.h"

namespace rekindle::test {
namespace {

constexpr int kTokens = 64;

std::unique_ptr<Runtime> load_tiny() {
  return std::make_unique<Runtime>(OpenedDevice{open_reference_device(2)},
                                   random_model({1, 32, 32, 1, 1, 32, kTokens, 4096}, "F32"),
                                   RuntimeOptions{.load = {.kv_bytes = 1 << 20}, .engine = {.token_count = kTokens}});
}

class Mailbox {
 public:
  void put(std::vector<Event> events) {
    const std::scoped_lock lock(mutex_);
    std::move(events.begin(), events.end(), std::back_inserter(events_));
    arrived_.notify_one();
  }

  std::vector<Event> take() {
    std::unique_lock lock(mutex_);
    CHECK(arrived_.wait_for(lock, std::chrono::seconds(60), [&] { return !events_.empty(); }));
    return std::exchange(events_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<Event> events_;
};

}  // namespace

TEST(engine_thread_serves_masks_and_cancels_from_another_thread) {
  Mailbox mailbox;
  std::promise<void> loaded;
  EngineThread thread({load_tiny, [&](const std::optional<std::string>& /*error*/) { loaded.set_value(); },
                       [&](std::vector<Event> events) { mailbox.put(std::move(events)); }});
  loaded.get_future().wait();
  const Request plain{.id = 0, .prompt = {1, 2, 3}, .max_tokens = 60};
  thread.submit(plain);
  thread.submit({.id = 1, .prompt = {4}, .max_tokens = 30, .constrained = true});
  // It gets no mask, so only the cancel can end it.
  thread.submit({.id = 2, .prompt = {5}, .max_tokens = 30, .constrained = true});
  std::map<RequestId, Outcome> outcomes;
  for (int ended = 0; ended < 3;) {
    for (Event& event : mailbox.take()) {
      if (auto* some = std::get_if<TokensEvent>(&event)) {
        for (OutputToken& token : some->tokens) outcomes[some->id].tokens.push_back(std::move(token));
      }
      if (const auto* mask = std::get_if<MaskEvent>(&event); mask != nullptr && mask->id == 1)
        thread.provide_masks(1, std::vector(mask->draft_tokens.size() + 1, Mask{1 << 7}));
      if (const auto* end = std::get_if<FinishEvent>(&event)) {
        outcomes[end->id].end = *end;
        if (++ended == 2) thread.cancel(2);
      }
    }
  }
  CHECK(outcomes[0].ids() == run_all(load_tiny()->engine, {plain})[0].ids());
  CHECK(outcomes[1].ids() == std::vector(30, 7) && outcomes[2].end.finish == Finish::kCancelled);
  CHECK(thread.stats().running == 0 && thread.stats().held_pages == 0);
  thread.submit({.id = 3, .prompt = {6}, .max_tokens = 4000});
}

TEST(engine_thread_saves_when_idle_and_at_exit) {
  const SavedKv disk;
  const auto restored_by_a_run = [&](int seed, bool stays_until_saved, int exit_seconds = 20) {
    Mailbox mailbox;
    std::promise<void> loaded;
    const auto load = [&] {
      std::unique_ptr<Runtime> runtime = load_tiny();
      runtime->disk = disk.options();
      runtime->save_at_exit = std::chrono::seconds(exit_seconds);
      return runtime;
    };
    EngineThread thread({load, [&](const std::optional<std::string>& /*error*/) { loaded.set_value(); },
                         [&](std::vector<Event> events) { mailbox.put(std::move(events)); }});
    loaded.get_future().wait();
    thread.submit({.prompt = random_tokens(70, kTokens, seed)});
    const int restored = std::get<FinishEvent>(mailbox.take().back()).restored_tokens;
    while (stays_until_saved && thread.stats().disk.value_or(DiskStats()).saving)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    CHECK(!stays_until_saved || disk.pages().size() == 3);
    return restored;
  };
  CHECK(restored_by_a_run(1, true) == 0 && restored_by_a_run(2, false) == 0);
  CHECK(restored_by_a_run(1, false) == 69 && restored_by_a_run(2, false) == 69);
  // The engine stops long before it would save in idle time.
  CHECK(restored_by_a_run(3, false, 0) == 0 && restored_by_a_run(3, false) == 0);
}

TEST(engine_thread_reports_a_failed_load) {
  std::promise<std::string> loaded;
  const EngineThread thread({[]() -> std::unique_ptr<Runtime> { throw std::runtime_error("no room"); },
                             [&](const std::optional<std::string>& error) { loaded.set_value(error.value_or("")); },
                             nullptr});
  CHECK(loaded.get_future().get() == "no room");
}

}  // namespace rekindle::test
