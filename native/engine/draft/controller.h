// Decides at each step whose draft tokens are checked, and how many, from measured costs and recent acceptance.
#pragma once
#include "engine/draft/allotment.h"
#include "engine/draft/step_costs.h"
#include "engine/draft/suffix_drafter.h"
#include "engine/scheduler.h"

namespace rekindle {

struct DraftOptions {
  bool enabled = true;
  // If positive, every step checks this many draft tokens whatever that costs: the learned drafter's, if there is one.
  int fixed_length = 0;
  // In seconds. Tests put a simulated clock here.
  std::function<double()> now = [] { return std::chrono::duration<double>(Clock::now().time_since_epoch()).count(); };
  // The device's count of graph captures. A pass that has one says nothing of what later passes cost.
  std::function<int64_t()> graph_captures = [] { return int64_t{0}; };
};

class DraftController {
 public:
  // `learned` is a drafter whose passes take time. It may be null.
  DraftController(KvCache& cache, const BatchLimits& limits, DraftOptions options, int max_sessions, Drafter* learned);

  // Adds draft tokens, with their rows and pages, to the work that decodes.
  void propose(std::vector<Work>& plan);
  // These two enclose the step's forward pass and sampling.
  void start_timing() { started_ = start_stopwatch(); }
  void stop_timing(const Batch& batch);
  // Before the cache hears of the step. `kept` is the part of the sequence's segment that stays.
  void settle(Sequence& sequence, const Segment& kept);

  void finish(const Sequence& sequence);
  void forget(SessionId session) { suffix_.forget(session); }

 private:
  enum Source : uint8_t { kSuffix, kLearned };
  struct Bid {
    Work* work;
    std::array<Draft, 2> drafts;
    Source chosen = kSuffix;
  };

  struct Stopwatch {
    double start;
    int64_t graph_captures;
  };

  [[nodiscard]] Stopwatch start_stopwatch() const { return {options_.now(), options_.graph_captures()}; }
  // Nothing if a graph was captured meanwhile.
  [[nodiscard]] std::optional<double> seconds_since(const Stopwatch& stopwatch) const;
  void open_bids(std::vector<Work>& plan);
  void run_pass(Source source, const std::vector<Draft*>& drafts);
  // The drafts that another pass should extend; none if that would not pay.
  std::vector<Draft*> worth_extending(double spent, double& price);
  void probe();
  [[nodiscard]] double seconds_to_extend(const std::vector<Draft*>& drafts, bool with_backlog) const;
  [[nodiscard]] std::vector<Draft*> open_drafts(Source source);
  [[nodiscard]] Survival survival(const Draft& draft, Source source, int more_tokens) const;
  // Chooses each bid's draft as if `more_tokens` were added to the learned ones.
  Allotment weigh(int more_tokens, double drafting_seconds);
  void grant(Bid& bid, int count);

  KvCache& cache_;
  const BatchLimits limits_;
  const DraftOptions options_;
  SuffixDrafter suffix_;
  Drafter* const learned_;
  std::array<HitRates, 2> overall_{HitRates(256), HitRates(256)};
  StepCosts step_costs_, pass_costs_;
  double probe_allowance_ = 0;  // seconds
  Stopwatch started_{};

  // Of the current step.
  std::vector<Bid> bids_;
  int requests_ = 0, base_rows_ = 0, spare_rows_ = 0;
};

}  // namespace rekindle
