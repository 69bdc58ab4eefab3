#include "engine/draft/controller.h"

#include <algorithm>
#include <cmath>

namespace rekindle {
namespace {

// A drafter that does not pay gets this share of the time to show that it now would, and can save up a few steps' time.
constexpr double kProbeShare = 0.005, kMostSavedSteps = 2;
// Catching up once serves about this many steps.
constexpr double kBacklogSteps = 32;

// Later draft tokens count for less, since there may be no rows for them.
float promise_of(const Survival& chances) {
  float promise = 0;
  for (auto chance = chances.rbegin(); chance != chances.rend(); ++chance) promise = *chance + 0.9F * promise;
  return promise;
}

// The first token is not kept waiting, and a mask that has been asked for covers no new draft tokens.
bool takes_drafts(const Work& work) {
  const Sequence& sequence = *work.sequence;
  return sequence.pending() == 1 && sequence.length() > sequence.prompt_length() &&
         sequence.may_draft_after(sequence.length()) && !sequence.grammar.masks_asked;
}

}  // namespace

DraftController::DraftController(KvCache& cache, const BatchLimits& limits, DraftOptions options, int max_sessions,
                                 Drafter* learned)
    : cache_(cache), limits_(limits), options_(std::move(options)), suffix_(max_sessions), learned_(learned) {}

void DraftController::propose(std::vector<Work>& plan) {
  open_bids(plan);
  if (bids_.empty()) return;
  if (options_.fixed_length > 0) {
    const Source source = learned_ != nullptr ? kLearned : kSuffix;
    for (std::vector<Draft*> open; !(open = open_drafts(source)).empty();) run_pass(source, open);
    for (Bid& bid : bids_) {
      bid.chosen = source;
      grant(bid, static_cast<int>(bid.drafts[source].tokens.size()));
    }
    return;
  }
  run_pass(kSuffix, open_drafts(kSuffix));
  double spent = 0, price = 0;
  if (learned_ != nullptr) {
    for (std::vector<Draft*> worth; !(worth = worth_extending(spent, price)).empty(); spent += price)
      run_pass(kLearned, worth);
    if (spent == 0) probe();
  }
  const Allotment allotment = weigh(0, spent);
  for (size_t i = 0; i < bids_.size(); i++) grant(bids_[i], allotment.counts[i]);
}

std::optional<double> DraftController::seconds_since(const Stopwatch& stopwatch) const {
  if (options_.graph_captures() != stopwatch.graph_captures) return std::nullopt;
  return options_.now() - stopwatch.start;
}

void DraftController::open_bids(std::vector<Work>& plan) {
  bids_.clear();
  requests_ = static_cast<int>(plan.size());
  base_rows_ = 0;
  int scored = 0;
  for (const Work& work : plan) base_rows_ += work.rows, scored += work.scored;
  spare_rows_ = std::min(limits_.rows - base_rows_, limits_.scored_rows - scored);
  const auto takers = static_cast<int>(std::ranges::count_if(plan, takes_drafts));
  if (!options_.enabled || takers == 0) return;
  const int each = options_.fixed_length > 0 ? std::min(options_.fixed_length, spare_rows_ / takers) : spare_rows_;
  for (Work& work : plan) {
    if (each == 0 || !takes_drafts(work)) continue;
    Sequence* sequence = work.sequence;
    const int most = std::min(each, sequence->max_length - sequence->length() - 1);
    bids_.push_back({&work,
                     {Draft{sequence, std::min(most, suffix_.most_tokens())},
                      Draft{sequence, learned_ != nullptr ? std::min(most, learned_->most_tokens()) : 0}}});
  }
}

std::vector<Draft*> DraftController::open_drafts(Source source) {
  std::vector<Draft*> open;
  for (Bid& bid : bids_) {
    if (!bid.drafts[source].complete) open.push_back(&bid.drafts[source]);
  }
  return open;
}

void DraftController::run_pass(Source source, const std::vector<Draft*>& drafts) {
  Drafter& drafter = source == kLearned ? *learned_ : suffix_;
  std::vector<Draft*> ready;
  int rows = 0;
  for (Draft* draft : drafts) {
    const int end = draft->sequence->length() + drafter.reach(*draft);
    draft->complete = end > limits_.context || !cache_.reserve(draft->sequence->lease, end);
    if (draft->complete) continue;
    ready.push_back(draft);
    rows += 1 + drafter.backlog(*draft->sequence);
  }
  if (ready.empty()) return;
  const Stopwatch stopwatch = start_stopwatch();
  drafter.extend(ready);
  const std::optional<double> seconds = seconds_since(stopwatch);
  if (source == kLearned && seconds) pass_costs_.observe(std::min(rows, limits_.rows), *seconds);

  for (Draft* draft : ready) {
    // A stop token needs no row: the one before it tells whether the reply ends.
    const auto stop =
        std::ranges::find_first_of(draft->tokens, draft->sequence->request.stop_tokens, {}, &DraftToken::token);
    draft->complete |= stop != draft->tokens.end() || std::ssize(draft->tokens) >= draft->most;
    draft->tokens.erase(stop, draft->tokens.end());
    draft->sequence->drafts.records[source].expect(draft->tokens, draft->sequence->length());
  }
}

double DraftController::seconds_to_extend(const std::vector<Draft*>& drafts, bool with_backlog) const {
  int rows = 0;
  for (const Draft* draft : drafts) rows += 1 + (with_backlog ? learned_->backlog(*draft->sequence) : 0);
  return pass_costs_.seconds(rows);
}

std::vector<Draft*> DraftController::worth_extending(double spent, double& price) {
  if (!step_costs_.is_known() || !pass_costs_.is_known()) return {};
  const double worth_now = weigh(0, spent).worth;
  // Where rows come in groups, one more draft token may not pay although a few more do.
  for (const int passes : {1, 2, 4}) {
    const int count = passes * learned_->tokens_per_pass();
    const Allotment hoped = weigh(count, spent);
    std::vector<Draft*> drafts;
    for (size_t i = 0; i < bids_.size(); i++) {
      Draft& draft = bids_[i].drafts[kLearned];
      if (bids_[i].chosen == kLearned && hoped.counts[i] > std::ssize(draft.tokens)) drafts.push_back(&draft);
    }
    if (drafts.empty()) return {};
    const double pass = seconds_to_extend(drafts, false);
    price = std::lerp(pass, seconds_to_extend(drafts, true), 1 / kBacklogSteps);
    if (weigh(count, spent + price + (passes - 1) * pass).worth > worth_now) return drafts;
    if (count >= learned_->most_tokens()) break;
  }
  return {};
}

void DraftController::probe() {
  const std::vector<Draft*> drafts = open_drafts(kLearned);
  if (pass_costs_.is_known() && seconds_to_extend(drafts, true) > probe_allowance_) return;
  const double start = options_.now();
  const bool on_allowance = pass_costs_.is_known();
  run_pass(kLearned, drafts);
  if (on_allowance) probe_allowance_ -= options_.now() - start;
}

Survival DraftController::survival(const Draft& draft, Source source, int more_tokens) const {
  const DraftRecord& record = draft.sequence->drafts.records[source];
  Survival chances;
  float chance = 1;
  for (const DraftToken& drafted : draft.tokens) chances.push_back(chance *= record.chance(drafted, overall_[source]));
  for (int i = 0; i < more_tokens && !draft.complete && std::ssize(chances) < draft.most; i++)
    chances.push_back(chance *= record.forecast(chances.empty(), overall_[source]));
  return chances;
}

Allotment DraftController::weigh(int more_tokens, double drafting_seconds) {
  std::vector<Survival> chosen;
  for (Bid& bid : bids_) {
    Survival copied = survival(bid.drafts[kSuffix], kSuffix, 0);
    Survival learned = survival(bid.drafts[kLearned], kLearned, more_tokens);
    bid.chosen = promise_of(learned) > promise_of(copied) ? kLearned : kSuffix;
    chosen.push_back(std::move(bid.chosen == kLearned ? learned : copied));
  }
  return allot(chosen, requests_, step_costs_.is_known() ? spare_rows_ : 0,
               [&](int count) { return step_costs_.seconds(base_rows_ + count) + drafting_seconds; });
}

// Nobody is preempted for a draft token.
void DraftController::grant(Bid& bid, int count) {
  Work& work = *bid.work;
  while (count > 0 && !cache_.reserve(work.sequence->lease, work.sequence->length() + count)) count--;
  for (int i = 0; i < count; i++) work.draft_tokens.push_back(bid.drafts[bid.chosen].tokens[i].token);
  work.rows += count;
  work.scored += count;
}

void DraftController::stop_timing(const Batch& batch) {
  // A prompt's rows skip the head, and a device need not have finished them.
  if (batch.scored_rows.size() < batch.tokens.size()) return;
  const std::optional<double> seconds = seconds_since(started_);
  if (!seconds) return;
  step_costs_.observe(static_cast<int>(batch.tokens.size()), *seconds);
  probe_allowance_ = std::min(probe_allowance_ + kProbeShare * *seconds, kMostSavedSteps * step_costs_.seconds(1));
}

void DraftController::settle(Sequence& sequence, const Segment& kept) {
  for (const Source source : {kSuffix, kLearned})
    sequence.drafts.records[source].judge(sequence.tokens, overall_[source]);
  if (learned_ == nullptr) return;
  const auto bid = std::ranges::find(bids_, &sequence, [](const Bid& other) { return other.work->sequence; });
  learned_->settle(sequence, kept, bid != bids_.end() ? bid->drafts[kLearned].tokens : std::span<const DraftToken>());
}

void DraftController::finish(const Sequence& sequence) {
  if (options_.enabled) suffix_.remember_reply(sequence);
}

}  // namespace rekindle
