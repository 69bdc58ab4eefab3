#include "model/parts/scratch.h"

#include <algorithm>

namespace rekindle {
namespace {

std::vector<WeightType> readers_of(const Input& input) { return {input.readers.begin(), input.readers.end()}; }

// A GPU pads an input to whole blocks, and keeps it in up to three forms.
size_t input_bytes(int width) { return 5 * (static_cast<size_t>(width) + 255); }

}  // namespace

Later<Floats> Scratch::floats(const std::string& role, int width, RowSet rows) {
  return Later(floats_[{role, width, rows}]);
}

Input& Scratch::input(const std::string& role, int width, RowSet rows) {
  return inputs_.try_emplace({role, width, rows}, Input{width}).first->second;
}

Scratch::Experts& Scratch::experts(const ExpertShape& shape) {
  const auto found = std::ranges::find(experts_, shape, &Experts::shape);
  return found != experts_.end() ? *found : experts_.emplace_back(Experts{shape});
}

size_t Scratch::bytes(const BatchLimits& limits, const DeviceTraits& traits) const {
  size_t total = 0;
  for (const auto& [key, floats] : floats_) total += sizeof(float) * key.width * key.count(limits);
  for (const auto& [key, input] : inputs_) total += input_bytes(key.width) * (key.count(limits) + traits.tile_rows);
  for (const Experts& experts : experts_) {
    const auto& [routing, width, expert_width] = experts.shape;
    // Each expert may leave one tile of rows nearly empty.
    const size_t slots = static_cast<size_t>(routing.used) * limits.rows + traits.tile_rows * routing.experts;
    total += slots * (sizeof(float) * (width + 2 * expert_width) + input_bytes(width) + input_bytes(expert_width));
  }
  return total;
}

void Scratch::allocate(Device& device, const BatchLimits& limits) {
  for (auto& [key, floats] : floats_) floats = device.make_floats(key.count(limits), key.width);
  for (auto& [key, input] : inputs_)
    input.operand = device.make_operand(key.count(limits), key.width, readers_of(input));
  for (Experts& experts : experts_)
    experts.space =
        device.make_expert_space(experts.shape, limits.rows, readers_of(experts.input), readers_of(experts.gated));
}

}  // namespace rekindle
