// Runs an engine on a thread of its own, which sleeps while there is nothing to do.
#pragma once
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "engine/runtime.h"

namespace rekindle {

class EngineThread {
 public:
  // All are called on the engine's thread.
  struct Callbacks {
    std::function<std::unique_ptr<Runtime>()> load;
    // With the error, or with nothing: then the methods below may be called.
    std::function<void(std::optional<std::string> error)> loaded;
    std::function<void(std::vector<Event>)> deliver;
  };

  explicit EngineThread(Callbacks callbacks) : callbacks_(std::move(callbacks)), thread_([this] { run(); }) {}
  EngineThread(const EngineThread&) = delete;
  EngineThread& operator=(const EngineThread&) = delete;
  // Waits while unsaved KV goes to disk, for a limited time.
  ~EngineThread();

  // Only for what never changes after loading.
  [[nodiscard]] const Runtime& runtime() const { return *runtime_; }

  void submit(Request request);
  void cancel(RequestId id);
  void set_paused(RequestId id, bool is_paused);
  void provide_masks(RequestId id, std::vector<Mask> masks);
  void provide_pixels(RequestId id, int image, std::vector<uint8_t> pixels);
  void forget_session(std::string name);
  [[nodiscard]] EngineStats stats() const;

 private:
  using Command = std::function<void(Engine&)>;

  void post(Command command);
  void run();
  void wait_for_commands();
  bool run_commands();
  bool step();
  void use_device(const std::function<void()>& work);
  [[nodiscard]] bool wants_to_save() const { return !failure_ && runtime_->engine.wants_to_save(); }
  void save_at_exit();
  void report(bool everything);

  Callbacks callbacks_;
  std::unique_ptr<Runtime> runtime_;
  std::optional<std::string> failure_;
  std::vector<Event> held_;
  Clock::time_point last_delivery_;

  mutable std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Command> commands_;
  EngineStats stats_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace rekindle
