// Seeded traffic for a fake engine: conversations that branch, repeat, share prefixes and get cancelled.
#pragma once
#include "test/fake_engine.h"

namespace rekindle::test {

class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(seed) {}
  int below(int end) { return static_cast<int>(noise_key(seed_, rolls_++) % end); }
  bool one_in(int count) { return below(count) == 0; }

 private:
  uint64_t seed_;
  int rolls_ = 0;
};

// From the least budget that holds one context upwards.
FakeSetup random_setup(Dice& dice);

// Throws unless every request ends as it would alone, and every page is accounted for afterwards.
void play_traffic(FakeEngine& fake, Dice& dice, int requests);

// Calls `body` for each seed, and names the one that fails. REKINDLE_SEEDS overrides their number.
void for_each_seed(int seeds, const std::function<void(Dice&)>& body);

}  // namespace rekindle::test
