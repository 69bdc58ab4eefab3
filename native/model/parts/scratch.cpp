#include "model/parts/scratch.h"

#include <algorithm>

#include "device/host_access.h"

namespace rekindle {
namespace {

std::vector<WeightType> readers_of(const Input& input) { return {input.readers.begin(), input.readers.end()}; }

}  // namespace

Later<Floats> Scratch::floats(const std::string& role, int width, RowSet rows) {
  return Later(floats_[{role, width, rows}]);
}

Later<Floats> Scratch::shared_floats(const std::string& role, int width) {
  return Later(floats_[{role, width, RowSet::kAll, true}]);
}

Input& Scratch::input(const std::string& role, int width, RowSet rows) {
  return inputs_.try_emplace({role, width, rows}, Input{width}).first->second;
}

Scratch::Experts& Scratch::experts(const ExpertShape& shape) {
  const auto found = std::ranges::find(experts_, shape, &Experts::shape);
  return found != experts_.end() ? *found : experts_.emplace_back(Experts{shape});
}

size_t Scratch::bytes(const DeviceProfile& device, const BatchLimits& limits, bool is_main,
                      bool has_several_cards) const {
  const auto is_here = [&](const Key& key) {
    return (is_main || key.rows == RowSet::kAll) && !(key.is_shared && has_several_cards);
  };
  size_t total = 0;
  for (const auto& [key, floats] : floats_)
    total += is_here(key) ? device.floats_bytes(key.count(limits), key.width) : 0;
  for (const auto& [key, input] : inputs_)
    total += is_here(key) ? device.operand_bytes(key.count(limits), key.width, readers_of(input)) : 0;
  for (const Experts& experts : experts_) {
    const auto& [routing, width, expert_width] = experts.shape;
    const int slots = device.expert_slots(routing, limits.rows);
    total += device.floats_bytes(slots, width) + device.floats_bytes(slots, 2 * expert_width) +
             device.operand_bytes(slots, width, readers_of(experts.input)) +
             device.operand_bytes(slots, expert_width, readers_of(experts.gated));
  }
  return total;
}

void Scratch::allocate(Device& device, const BatchLimits& limits, Mirror* mirror, bool has_several_cards) {
  const auto is_here = [&](const Key& key) { return mirror == nullptr || key.rows == RowSet::kAll; };
  for (auto& [key, floats] : floats_) {
    if (key.is_shared && has_several_cards) {
      floats = device.host_access()->make_shared_floats(key.count(limits), key.width);
    } else if (is_here(key)) {
      provide(floats, device.make_floats(key.count(limits), key.width), mirror);
    }
  }
  for (auto& [key, input] : inputs_) {
    if (is_here(key))
      provide(input.operand, device.make_operand(key.count(limits), key.width, readers_of(input)), mirror);
  }
  for (Experts& experts : experts_) {
    provide(experts.space,
            device.make_expert_space(experts.shape, limits.rows, readers_of(experts.input), readers_of(experts.gated)),
            mirror);
  }
}

}  // namespace rekindle
