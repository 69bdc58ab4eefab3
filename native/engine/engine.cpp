#include "engine/engine.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace rekindle {
namespace {

double milliseconds(Clock::duration time) { return std::chrono::duration<double, std::milli>(time).count(); }

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

}  // namespace

Engine::Engine(Network& network, const EngineOptions& options)
    : network_(network),
      options_(options),
      cache_(network, options.max_sessions, options.warm_resume),
      scheduler_(cache_, network.shape().limits, options.chunks) {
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
              sampling.repetition_penalty > 0 && std::isfinite(sampling.repetition_penalty) &&
              std::isfinite(sampling.frequency_penalty + sampling.presence_penalty),
          "a sampling setting is out of range");
}

void Engine::provide_mask(RequestId id, std::vector<uint32_t> mask) {
  mask.resize((options_.token_count + 31) / 32);
  masks_.put(id, std::move(mask));
}

void Engine::submit(Request request, Clock::time_point arrived) {
  if (request.constrained) {
    masks_.open(request.id);
    events_.emplace_back(MaskEvent{request.id, {}});
  }
  scheduler_.add(std::make_unique<Sequence>(std::move(request), network_.shape().limits.context, arrived));
}

void Engine::cancel(RequestId id) {
  for (Sequence* sequence : scheduler_.sequences()) {
    if (sequence->request.id == id) finish(*sequence, Finish::kCancelled);
  }
}

void Engine::forget_session(const std::string& name) {
  if (!name.empty()) cache_.forget(session_id(name));
}

void Engine::fail_all(const std::string& error) {
  for (Sequence* sequence : scheduler_.sequences()) finish(*sequence, Finish::kFailed, error);
}

bool Engine::step() {
  for (Sequence* sequence : scheduler_.sequences()) {
    if (!sequence->sits_out) continue;
    sequence->mask = masks_.take(sequence->request.id, {});
    sequence->sits_out = sequence->mask.empty();
  }
  const std::vector<Work> plan = scheduler_.plan();
  if (plan.empty()) return false;
  network_.forward(pack(plan));
  collect_masks(plan);

  std::vector<SampleRequest> requests;
  for (const Work& work : plan) {
    for (int i = 0; i < work.scored; i++)
      requests.push_back(sample_request(*work.sequence, work.sequence->next_scored + i));
  }
  std::vector<Sample> samples = network_.sample(requests);
  int row = 0;
  for (const Work& work : plan) {
    accept(work, std::span(samples).subspan(row, work.scored), row);
    row += work.scored;
  }
  steps_++;
  return true;
}

Batch Engine::pack(const std::vector<Work>& plan) const {
  Batch batch;
  for (const Work& work : plan) {
    const KvLease& lease = work.sequence->lease;
    const int first_row = static_cast<int>(batch.tokens.size());
    const auto first = work.sequence->tokens.begin() + lease.computed;
    batch.tokens.insert(batch.tokens.end(), first, first + work.rows);
    batch.segments.push_back({first_row, work.rows, lease.computed, {lease.tables.begin(), lease.tables.end()}});
    for (int row = work.rows - work.scored; row < work.rows; row++) batch.scored_rows.push_back(first_row + row);
  }
  return batch;
}

void Engine::collect_masks(const std::vector<Work>& plan) {
  const MaskWait& wait = options_.mask_wait;
  const Clock::time_point deadline = Clock::now() + (scheduler_.running() == 1 ? wait.alone : wait.in_batch);
  for (const Work& work : plan) {
    Sequence& sequence = *work.sequence;
    if (!sequence.request.constrained || work.rows < sequence.pending() || !sequence.mask.empty()) continue;
    sequence.mask = masks_.take(sequence.request.id, deadline);
    sequence.sits_out = sequence.mask.empty();
  }
}

SampleRequest Engine::sample_request(const Sequence& sequence, int position) const {
  const Request& request = sequence.request;
  if (position + 1 < sequence.length()) {
    return {.token_count = options_.token_count,
            .forced = sequence.tokens[position + 1],
            .alternatives = std::max(0, request.top_logprobs)};
  }
  const SamplingSettings& settings = request.sampling;
  return {options_.token_count,
          settings.temperature,
          settings.top_k,
          settings.top_p,
          settings.min_p,
          settings.seed,
          position,
          sequence.penalties.adjustments(),
          sequence.mask,
          -1,
          request.top_logprobs};
}

void Engine::accept(const Work& work, std::span<Sample> samples, int first_scored_row) {
  Sequence& sequence = *work.sequence;
  const Request& request = sequence.request;
  const int late = sequence.sits_out && work.scored > 0 ? 1 : 0;
  TokensEvent event{request.id, {}};
  std::optional<Finish> end;
  std::string error;
  for (int i = 0; i < work.scored - late && !end; i++, sequence.next_scored++) {
    const Token token = samples[i].chosen.token;
    const bool in_prompt = sequence.next_scored + 1 < sequence.length();
    if (!in_prompt && !sequence.first_token) {
      sequence.first_token = Clock::now();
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
      event.tokens.push_back({std::move(samples[i]), in_prompt || request.top_logprobs >= 0, in_prompt,
                              request.return_logits ? network_.logits(first_scored_row + i) : std::vector<float>()});
      if (in_prompt) continue;
      sequence.tokens.push_back(token);
      sequence.penalties.add_generated(token);
      sequence.mask.clear();
      if (sequence.length() == sequence.max_length) end = Finish::kLength;
      if (request.constrained && !end) events_.emplace_back(MaskEvent{request.id, {token}});
    }
  }
  cache_.advance(sequence.lease, sequence.first_tokens(sequence.lease.computed + work.rows - late));
  if (!event.tokens.empty()) events_.emplace_back(std::move(event));
  if (end) finish(sequence, *end, std::move(error));
}

void Engine::finish(Sequence& sequence, Finish how, std::string error) {
  const std::unique_ptr<Sequence> owned = scheduler_.remove(sequence);
  masks_.close(sequence.request.id);
  const Clock::time_point now = Clock::now(), started = sequence.started.value_or(now),
                          first = sequence.first_token.value_or(now);
  FinishEvent& report = sequence.report;
  report.finish = how;
  report.error = std::move(error);
  report.queue_ms = milliseconds(started - sequence.arrived);
  report.prefill_ms = milliseconds(first - started);
  report.decode_ms = milliseconds(now - first);
  events_.emplace_back(std::move(report));
}

EngineStats Engine::stats() const {
  EngineStats stats{scheduler_.waiting(),    scheduler_.running(), cache_.sessions(), 0, 0, 0, 0, steps_,
                    scheduler_.preemptions()};
  for (const PagePool& pool : cache_.pools()) {
    stats.total_pages += pool.capacity();
    stats.free_pages += pool.free_pages();
    stats.cached_pages += pool.cached_pages();
    stats.held_pages += pool.held_pages();
  }
  return stats;
}

}  // namespace rekindle
