// The decode loop. A step is schedule, draft, forward, accept. Plain decoding is a step with no draft tokens.
#pragma once
#include <vector>

#include "engine/disk/disk_cache.h"
#include "engine/draft/controller.h"
#include "engine/image_queue.h"
#include "engine/mask_inbox.h"

namespace rekindle {

// How long a step waits for a mask. Past that the row is computed again later, which others need not wait for.
struct MaskWait {
  std::chrono::milliseconds alone;
  std::chrono::milliseconds in_batch;
};

struct EngineOptions {
  int token_count = 0;
  ChunkSizes chunks{};
  int max_sessions = 64;
  bool warm_resume = true;
  MaskWait mask_wait{std::chrono::milliseconds(100), std::chrono::milliseconds(3)};
  DraftOptions drafts{};
};

// One thread drives it. Only `validate` and `provide_masks` may be called from others.
class Engine {
 public:
  // `drafter` joins the suffix drafts.
  Engine(Network& network, const EngineOptions& options, Drafter* drafter = nullptr, Tower* tower = nullptr);

  // Throws if the request can never run.
  void validate(const Request& request) const;
  void provide_masks(RequestId id, std::vector<Mask> masks);

  // Saves and restores KV from now on. It must come before the first request.
  void open_disk(const DiskOptions& options);
  // No request is there, and not all that was used is on disk.
  [[nodiscard]] bool wants_to_save() const;
  // Takes a few milliseconds.
  void save_some() { disk_->saver.work(); }
  // No more requests will come, so all that is worth saving may be saved.
  void prepare_for_exit() {
    if (disk_) disk_->saver.prepare_for_exit();
  }

  void submit(Request request, Clock::time_point arrived = Clock::now());
  void cancel(RequestId id);
  // A paused request keeps its pages and gets no rows.
  void set_paused(RequestId id, bool is_paused);
  void provide_pixels(RequestId id, int image, std::vector<uint8_t> pixels) {
    images_.provide(id, image, std::move(pixels));
  }
  void forget_session(const std::string& name);
  // False if nothing can run until one of the calls above. Throws if the device fails.
  // `on_mask_events` is called before a forward pass that wants masks, so that they can be made while it runs.
  bool step(const std::function<void()>& on_mask_events = {});
  void fail_all(const std::string& error);

  std::vector<Event> take_events();
  [[nodiscard]] EngineStats stats() const;

 private:
  void run(std::vector<Work>& plan, const std::function<void()>& on_mask_events);
  [[nodiscard]] std::vector<Sequence*> passed_over(const std::vector<Work>& plan) const;
  void note_progress(Sequence& sequence);
  void supply_images(const Sequence& sequence, const Segment& segment);
  Batch pack(const std::vector<Work>& plan);
  bool ask_for_masks(const std::vector<Work>& plan);
  void collect_masks(const std::vector<Work>& plan);
  std::vector<Sample> sample(const std::vector<Work>& plan);
  [[nodiscard]] SampleRequest sample_request(const Sequence& sequence, int position) const;
  void accept(const Work& work, Segment segment, std::span<Sample> samples, int first_scored_row);
  void finish(Sequence& sequence, Finish how, std::string error = {});

  Network& network_;
  const EngineOptions options_;
  KvCache cache_;
  std::unique_ptr<DiskCache> disk_;  // may be null
  Resumer resumer_{cache_};
  Scheduler scheduler_;
  DraftController drafts_;
  MaskInbox masks_;
  ImageQueue images_;
  std::vector<Event> events_;
  int64_t steps_ = 0;
  double prompts_held_until_ = 0;  // on the clock of the drafts
};

}  // namespace rekindle
