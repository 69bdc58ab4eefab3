// The four figures that a GPU is held to, measured on the whole engine with random weights.
#pragma once
#include <functional>
#include <string>
#include <vector>

#include "test/random_model.h"

namespace rekindle::test {

struct GoalSizes {
  ModelShape dense, draft, experts;
  std::vector<int> taps;
  std::string weights;
  int shallow, deep;
  size_t probe_bytes;  // that the measure of a card's bandwidth reads
};

// "full" has the shapes of Muse Glimmer, its DFlash draft and Qwen3-Coder. "tiny" runs the same code on the emulator.
GoalSizes goal_sizes(const std::string& name);

struct GoalRow {
  enum class Unit : bool { kShareOfBandwidth, kTimes };

  std::string work;
  double ms;
  Unit unit;
  double figure;
  double goal;

  [[nodiscard]] bool met() const { return unit == Unit::kTimes ? figure <= goal : figure >= goal; }
};

// Without the rows of the embedding, and without the experts that the token does not use.
size_t bytes_for_one_token(Value spec);

// Each time is the median of `steps`. The models are loaded one after another.
void measure_goals(Device& device, const GoalSizes& sizes, double bandwidth, int steps,
                   const std::function<void(const GoalRow&)>& report);

double time_step(Engine& engine);
double median(std::vector<double> values);

}  // namespace rekindle::test
