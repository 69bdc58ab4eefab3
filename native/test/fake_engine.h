// An engine on a fake network, a grammar for it, and what plain decoding must give.
#pragma once
#include <map>

#include "engine/draft/model_drafter.h"
#include "test/fake_network.h"
#include "test/random_model.h"

namespace rekindle::test {

// All but the first make suffix drafts. The last three add a draft model.
enum class FakeDrafter : uint8_t { kNone, kSuffix, kTwin, kSimilar, kWrong };

// A step takes a second, and `row_cost` more for each row past `free_rows`. Now and then it stalls.
struct FakeMachine {
  int free_rows = 4;
  double row_cost = 0.1;
  double draft_cost = 0.1;  // of the draft model, as a share of the target's
};

struct FakeSetup {
  std::vector<int> windows{};  // of the groups after the first, ascending
  int context = 512;
  int spare_pages = 200;  // in each group, beyond what one full context needs
  int chunk = 64;
  int sequences = 8;
  int max_sessions = 8;
  bool warm_resume = true;
  FakeDrafter drafter = FakeDrafter::kNone;
  int draft_length = 0;
  FakeMachine machine{};
  int tile_rows = 1;
  int snapshots = 0;  // with any, the network is a hybrid
  double streams_alone = 0;
};

// What the fake grammar allows after a reply so far.
std::vector<uint32_t> fake_mask(std::span<const Token> reply);

class FakeEngine {
 public:
  explicit FakeEngine(const FakeSetup& setup = {});

  RequestId submit(Request request);
  // Masks that are asked for wait in `unanswered`, unless `masks_in_time` is set.
  bool step();
  void answer_masks();
  void finish_all();
  const Outcome& run(Request request);

  [[nodiscard]] bool has_ended(RequestId id) const;
  // Throws unless the request got the tokens and logits of a run without pages, batches or drafts.
  void check_outcome(RequestId id) const;
  // Throws unless nothing runs, and every page and snapshot is free or cached.
  void check_idle() const;

  double seconds = 0;
  FakeNetwork network, draft_network;
  ModelDrafter drafter;
  Engine engine;
  std::vector<Request> requests;  // by id
  std::map<RequestId, Outcome> outcomes;
  bool masks_in_time = true;
  std::vector<MaskEvent> unanswered;

 private:
  void take_events();

  bool warm_resume_;
  std::map<RequestId, std::vector<Token>> grammar_replies_;
};

}  // namespace rekindle::test
