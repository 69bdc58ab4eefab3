#pragma once
#include "device/cuda/runtime.h"
#include "test/cuda/emulator/card.h"

namespace rekindle::test {

// Puts the emulated card back as it was when a test ends.
class ChangedCard {
 public:
  ChangedCard() = default;
  ChangedCard(const ChangedCard&) = delete;
  ChangedCard& operator=(const ChangedCard&) = delete;
  ~ChangedCard() { cuda::select_card(0), emulator::card() = before_; }

  emulator::Card* operator->() const { return &emulator::card(); }

 private:
  emulator::Card before_ = emulator::card();
};

}  // namespace rekindle::test
