#include "engine/engine.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <stdexcept>

namespace rekindle {
namespace {

double milliseconds(Clock::duration time) { return std::chrono::duration<double, std::milli>(time).count(); }

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

bool needs_masks(const Work& work) {
  return work.sequence->request.constrained && work.rows >= work.sequence->pending() &&
         work.sequence->grammar.masks.empty();
}

}  // namespace

Engine::Engine(Network& network, const EngineOptions& options, Drafter* drafter, Tower* tower)
    : network_(network),
      options_(options),
      cache_(network, drafter, options.max_sessions, options.warm_resume),
      scheduler_(cache_, resumer_, network.shape().limits, options.chunks),
      drafts_(cache_, network.shape().limits, options.drafts, options.max_sessions, drafter),
      images_(tower) {
  require(options.token_count > 0 && options.token_count <= network.shape().vocabulary,
          "the tokenizer has more tokens than the model has embeddings, or none");
}

void Engine::validate(const Request& request) const {
  const auto known = [&](Token token) { return token >= 0 && token < options_.token_count; };
  const SamplingSettings& sampling = request.sampling;
  require(!request.prompt.empty(), "the prompt is empty");
  require(std::ssize(request.prompt) < network_.shape().limits.context, "the prompt leaves no room in the context");
  require(std::all_of(request.prompt.begin(), request.prompt.end(), known),
          "the prompt has an id outside the vocabulary");
  require(request.max_tokens >= 0, "the token limit is negative");
  require(request.top_logprobs <= kMaxAlternatives, "too many alternatives are asked for");
  for (const auto& [token, bias] : sampling.logit_bias)
    require(known(token) && std::isfinite(bias), "a logit bias is out of range");
  for (const int point : request.resume_points)
    require(point >= 0 && point <= std::ssize(request.prompt), "a resume point is out of range");
  require(sampling.temperature >= 0 && sampling.temperature <= 1e6F && sampling.top_p >= 0 && sampling.min_p <= 1 &&
              sampling.repetition_window >= 0 && sampling.repetition_penalty > 0 &&
              std::isfinite(sampling.repetition_penalty) &&
              std::isfinite(sampling.frequency_penalty + sampling.presence_penalty),
          "a sampling setting is out of range");
  images_.validate(request);
}

void Engine::provide_masks(RequestId id, std::vector<Mask> masks) {
  for (Mask& mask : masks) mask.resize((options_.token_count + 31) / 32);
  masks_.put(id, std::move(masks));
}

void Engine::open_disk(const DiskOptions& options) {
  if (!options_.warm_resume) return;
  disk_ = std::make_unique<DiskCache>(cache_, network_, options);
  resumer_.restore_with(disk_->restorer);
}

bool Engine::wants_to_save() const {
  return disk_ && scheduler_.running() + scheduler_.waiting() == 0 && disk_->saver.has_work();
}

std::vector<Event> Engine::take_events() {
  if (disk_) {
    for (std::string& line : disk_->folder.take_warnings()) events_.emplace_back(WarningEvent{std::move(line)});
  }
  return std::exchange(events_, {});
}

void Engine::submit(Request request, Clock::time_point arrived) {
  if (request.constrained) masks_.open(request.id);
  auto sequence = std::make_unique<Sequence>(std::move(request), network_.shape().limits.context, arrived);
  cache_.fit_resume_points(sequence->lease, sequence->prompt_length());
  scheduler_.add(std::move(sequence));
}

void Engine::cancel(RequestId id) {
  for (Sequence* sequence : scheduler_.sequences()) {
    if (sequence->request.id == id) finish(*sequence, Finish::kCancelled);
  }
}

void Engine::set_paused(RequestId id, bool is_paused) {
  for (Sequence* sequence : scheduler_.sequences()) {
    if (sequence->request.id == id) sequence->is_paused = is_paused;
  }
}

void Engine::forget_session(const std::string& name) {
  if (name.empty()) return;
  cache_.forget(session_id(name));
  drafts_.forget(session_id(name));
  if (disk_) disk_->writer.forget(session_id(name));
}

void Engine::fail_all(const std::string& error) {
  for (Sequence* sequence : scheduler_.sequences()) finish(*sequence, Finish::kFailed, error);
}

bool Engine::step(const std::function<void()>& on_mask_events) {
  for (Sequence* sequence : scheduler_.sequences()) {
    if (!sequence->grammar.masks_late) continue;
    sequence->grammar.masks = masks_.take(sequence->request.id, {});
    sequence->grammar.masks_late = sequence->grammar.masks.empty();
  }
  scheduler_.admit();
  for (const Sequence* sequence : resumer_.restore(scheduler_.sequences())) scheduler_.requeue(*sequence);
  const double now = options_.drafts.now();
  std::vector<Work> plan = scheduler_.plan(now < prompts_held_until_);
  const bool reads_prompts = std::ranges::any_of(plan, [](const Work& work) { return work.sequence->pending() > 1; });
  const Clock::time_point start = Clock::now();
  const std::vector<Sequence*> queueing = passed_over(plan);
  if (!plan.empty()) run(plan, on_mask_events);
  if (reads_prompts && options_.chunks.streams_alone > 0) {
    const double end = options_.drafts.now();
    prompts_held_until_ = end + options_.chunks.streams_alone * (end - now);
  }
  for (Sequence* sequence : queueing) sequence->times.passed_over += Clock::now() - start;
  if (disk_) disk_->saver.flush();
  // The tower gets as much time as the others took.
  const bool busy =
      images_.advance(scheduler_.sequences(), Clock::now() - start, events_) || !plan.empty() || resumer_.used_disk();
  if (busy) steps_++;
  return busy;
}

// The prompts that have been started and could go on, but get no row. Such a step is waiting time, and not prefill.
std::vector<Sequence*> Engine::passed_over(const std::vector<Work>& plan) const {
  std::vector<Sequence*> sequences = scheduler_.sequences();
  std::erase_if(sequences, [&](const Sequence* sequence) {
    const bool could_run = sequence->state == SequenceState::kWaiting || sequence->ready() > 0;
    return !sequence->times.started || sequence->times.first_token || !could_run ||
           std::ranges::count(plan, sequence, &Work::sequence) > 0;
  });
  return sequences;
}

void Engine::run(std::vector<Work>& plan, const std::function<void()>& on_mask_events) {
  drafts_.propose(plan);
  scheduler_.trim_to_tiles(plan);
  if (ask_for_masks(plan) && on_mask_events) on_mask_events();

  const Batch batch = pack(plan);
  for (size_t i = 0; i < plan.size(); i++) supply_images(*plan[i].sequence, batch.segments[i]);
  drafts_.start_timing();
  network_.forward(batch);
  if (disk_) disk_->saver.flush();
  collect_masks(plan);
  std::vector<Sample> samples = sample(plan);
  drafts_.stop_timing(batch);

  int row = 0;
  for (size_t i = 0; i < plan.size(); row += plan[i++].scored)
    accept(plan[i], batch.segments[i], std::span(samples).subspan(row, plan[i].scored), row);
}

void Engine::supply_images(const Sequence& sequence, const Segment& segment) {
  sequence.for_each_image_run(
      segment, [&](int row, std::span<const float> values) { network_.supply(segment.first_row + row, values); });
}

Batch Engine::pack(const std::vector<Work>& plan) {
  Batch batch;
  int journal_rows = 0;
  for (const Work& work : plan) {
    KvLease& lease = work.sequence->lease;
    const int first_row = static_cast<int>(batch.tokens.size());
    for (int row = 0; row < work.rows - std::ssize(work.draft_tokens); row++)
      batch.tokens.push_back(work.sequence->input_at(lease.computed + row));
    batch.tokens.insert(batch.tokens.end(), work.draft_tokens.begin(), work.draft_tokens.end());
    batch.segments.push_back({first_row, work.rows, lease.computed, {lease.tables.begin(), lease.tables.end()}});
    for (int row = work.rows - work.scored; row < work.rows; row++) batch.scored_rows.push_back(first_row + row);
    Segment& segment = batch.segments.back();
    segment.is_image = work.is_image;
    if (network_.shape().has_rope_sections)
      segment.rope_positions = work.sequence->rope_positions(lease.computed, work.rows);
    // A draft token may be rejected, and a row whose mask comes too late runs again.
    const int tentative = static_cast<int>(work.draft_tokens.size()) + (needs_masks(work) ? 1 : 0);
    segment.state = cache_.plan_state(lease, work.rows - tentative);
    segment.state.first_journal_row = std::exchange(journal_rows, journal_rows + tentative);
  }
  return batch;
}

bool Engine::ask_for_masks(const std::vector<Work>& plan) {
  bool asked = false;
  for (const Work& work : plan) {
    Sequence& sequence = *work.sequence;
    if (!needs_masks(work) || std::exchange(sequence.grammar.masks_asked, true)) continue;
    const auto news = sequence.tokens.begin() + std::exchange(sequence.grammar.length, sequence.length());
    events_.emplace_back(MaskEvent{sequence.request.id, {news, sequence.tokens.end()}, work.draft_tokens});
    asked = true;
  }
  return asked;
}

void Engine::collect_masks(const std::vector<Work>& plan) {
  const MaskWait& wait = options_.mask_wait;
  const Clock::time_point deadline = Clock::now() + (scheduler_.running() == 1 ? wait.alone : wait.in_batch);
  for (const Work& work : plan) {
    if (!needs_masks(work)) continue;
    work.sequence->grammar.masks = masks_.take(work.sequence->request.id, deadline);
    work.sequence->grammar.masks_late = work.sequence->grammar.masks.empty();
  }
}

// A draft token's row is sampled just as plain decoding would sample it if the draft tokens so far were the reply.
std::vector<Sample> Engine::sample(const std::vector<Work>& plan) {
  std::vector<SampleRequest> requests;
  std::list<std::vector<LogitAdjustment>> kept_alive;
  for (const Work& work : plan) {
    const Sequence& sequence = *work.sequence;
    for (int i = 0; i < work.scored; i++) requests.push_back(sample_request(sequence, sequence.next_scored + i));
    if (!sequence.penalties.follow_the_reply()) continue;
    auto request = requests.end() - std::ssize(work.draft_tokens);
    for (std::vector<LogitAdjustment>& list : sequence.penalties.along(work.draft_tokens))
      (request++)->adjustments = kept_alive.emplace_back(std::move(list));
  }
  return network_.sample(requests);
}

SampleRequest Engine::sample_request(const Sequence& sequence, int position) const {
  const int top_logprobs = sequence.request.top_logprobs, drafted = position + 1 - sequence.length();
  if (drafted < 0) {
    return {.token_count = options_.token_count,
            .forced = sequence.tokens[position + 1],
            .alternatives = std::max(0, top_logprobs)};
  }
  SampleRequest request = sequence.draw_after(position, options_.token_count);
  if (drafted < std::ssize(sequence.grammar.masks)) request.mask = sequence.grammar.masks[drafted];
  request.alternatives = top_logprobs;
  return request;
}

// Takes sampled tokens in order, for as long as each is the draft token that the next row was computed from.
void Engine::accept(const Work& work, Segment segment, std::span<Sample> samples, int first_scored_row) {
  Sequence& sequence = *work.sequence;
  const Request& request = sequence.request;
  TokensEvent event{request.id, {}};
  std::optional<Finish> end;
  std::string error;
  size_t generated = 0;
  int used = 0;
  for (bool on_track = true; used < work.scored && on_track && !end; used++, sequence.next_scored++) {
    const Token token = samples[used].chosen.token;
    const bool in_prompt = sequence.next_scored + 1 < sequence.length();
    if (!in_prompt && request.constrained && generated >= sequence.grammar.masks.size()) break;
    if (!in_prompt && !sequence.times.first_token) {
      sequence.times.first_token = Clock::now();
      event.first = true;
    }
    if (token < 0) {
      end = Finish::kFailed;
      error = std::string("the model's output is not a number: its weights may be damaged") +
              (request.constrained ? ", or the grammar allows no token" : "");
    } else if (!in_prompt && sequence.length() == sequence.max_length) {
      end = Finish::kLength;
    } else if (!in_prompt && std::count(request.stop_tokens.begin(), request.stop_tokens.end(), token) > 0) {
      end = Finish::kStop;
      sequence.report.stop_token = token;
    } else {
      event.tokens.push_back({std::move(samples[used]), in_prompt || request.top_logprobs >= 0, in_prompt,
                              request.return_logits ? network_.logits(first_scored_row + used) : std::vector<float>()});
      if (in_prompt) continue;
      sequence.tokens.push_back(token);
      sequence.penalties.add_generated(token);
      if (sequence.length() == sequence.max_length) end = Finish::kLength;
      on_track = generated < work.draft_tokens.size() && work.draft_tokens[generated] == token;
      generated++;
      if (on_track) sequence.report.accepted_tokens++;
    }
  }
  sequence.report.drafted_tokens += static_cast<int>(work.draft_tokens.size());
  if (generated > 0) {
    sequence.grammar.masks.clear();
    sequence.grammar.masks_asked = false;
  }
  // Neither a rejected draft token's row stays, nor one whose mask was late.
  segment.rows -= work.scored - used;
  if (!segment.rope_positions.empty()) segment.rope_positions.resize(segment.rows);
  network_.commit(segment);
  drafts_.settle(sequence, segment);
  cache_.advance(sequence.lease, sequence.first_tokens(segment.position + segment.rows));
  note_progress(sequence);
  if (!event.tokens.empty()) events_.emplace_back(std::move(event));
  if (end) finish(sequence, *end, std::move(error));
}

void Engine::note_progress(Sequence& sequence) {
  FinishEvent& report = sequence.report;
  const int processed = std::min(sequence.lease.computed, sequence.prompt_length());
  if (processed <= report.processed_tokens) return;
  report.processed_tokens = processed;
  if (!sequence.request.reports_progress) return;
  const double time = milliseconds(sequence.times.prefill_until(Clock::now()));
  events_.emplace_back(ProgressEvent{sequence.request.id, report.cached_tokens, processed, time});
}

void Engine::finish(Sequence& sequence, Finish how, std::string error) {
  sequence.lease.state.is_sound = how != Finish::kFailed;
  const std::unique_ptr<Sequence> owned = scheduler_.remove(sequence);
  masks_.close(sequence.request.id);
  drafts_.finish(sequence);
  images_.finish(sequence);
  const Clock::time_point now = Clock::now(), started = sequence.times.started.value_or(now),
                          first = sequence.times.first_token.value_or(now);
  FinishEvent& report = sequence.report;
  report.finish = how;
  report.error = std::move(error);
  report.queue_ms = milliseconds(started - sequence.times.arrived + sequence.times.passed_over);
  report.prefill_ms = milliseconds(sequence.times.prefill_until(now));
  report.decode_ms = milliseconds(now - first);
  events_.emplace_back(std::move(report));
}

EngineStats Engine::stats() const {
  EngineStats stats{scheduler_.waiting(),     scheduler_.running(), cache_.sessions(), 0, 0, 0, 0, steps_,
                    scheduler_.preemptions(), images_.encoded()};
  for (const PagePool& pool : cache_.pools()) {
    stats.total_pages += pool.capacity();
    stats.free_pages += pool.free_pages();
    stats.cached_pages += pool.cached_pages();
    stats.held_pages += pool.held_pages();
  }
  stats.snapshots = cache_.snapshots().stats();
  if (disk_) stats.disk = disk_->stats();
  return stats;
}

}  // namespace rekindle
