#include "device/cases/tower_cases.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "device/tower_ops.h"
#include "device/weights/random_weights.h"

namespace rekindle {
namespace {

using Results = std::vector<float>;

std::unique_ptr<Floats> random_rows(Device& device, int rows, int width, uint64_t seed, float spread, float mean = 0) {
  Results values = random_floats(static_cast<size_t>(rows) * width, seed);
  for (float& value : values) value = value * spread + mean;
  auto floats = device.make_floats(rows, width);
  floats->write(0, values);
  return floats;
}

// What `fill` leaves in an operand, seen through a product with the identity.
Results operand_after(Device& device, int rows, int width, const std::function<void(Operand&)>& fill) {
  const auto read_identity = [=](int first_row, int count, std::byte* out) {
    Results values(static_cast<size_t>(count) * width);
    for (int row = 0; row < count; row++) values[row * width + first_row + row] = 1;
    std::memcpy(out, values.data(), values.size() * sizeof(float));
  };
  const auto identity = device.load_matrix({WeightType::F32, width, width, read_identity});
  const auto operand = device.make_operand(rows, width, std::array{WeightType::F32});
  const auto output = device.make_floats(rows, width);
  const auto operations = [&] {
    fill(*operand);
    device.matmul({std::array{Projection{identity.get(), nullptr}}, *operand, *output});
  };
  device.make_program({rows, 0, 1, rows, 0}, operations)->run({std::vector<Token>(rows), {{0, rows, 0, {}}}, {}});
  Results values(static_cast<size_t>(rows) * width);
  output->read(0, values);
  return values;
}

Results layer_norm_case(Device& device, int width) {
  const auto stream = random_rows(device, 9, width, 1, 2, 5), delta = random_rows(device, 4, width, 2, 1);
  const auto gain = random_rows(device, 1, width, 3, 0.5F, 1), bias = random_rows(device, 1, width, 4, 1);
  return operand_after(device, 6, width, [&](Operand& output) {
    TowerOps& ops = device.tower_ops();
    ops.layer_norm({*stream, {2, 3}, *gain, bias.get(), 0.1F, nullptr});
    ops.add(*delta, *stream, {3, 4});
    ops.layer_norm({*stream, {1, 6}, *gain, bias.get(), 0.1F, &output});
  });
}

Results activation_case(Device& device, TowerActivation activation, float spread, float mean) {
  const auto input = random_rows(device, 3, 288, 5, spread, mean);
  return operand_after(device, 3, 288,
                       [&](Operand& output) { device.tower_ops().activate({*input, 3, activation, output}); });
}

Results bounded_norms_case(Device& device) {
  const auto stream = random_rows(device, 5, 288, 1, 2, 1);
  const auto gain = random_rows(device, 1, 288, 3, 0.5F, 1), head_gain = random_rows(device, 1, 72, 4, 0.5F, 1);
  return operand_after(device, 4, 288, [&](Operand& output) {
    TowerOps& ops = device.tower_ops();
    ops.clamp(*stream, 3, {-0.5F, 2});
    ops.layer_norm({*stream, {2, 2}, *head_gain, nullptr, 0.1F, nullptr});
    ops.layer_norm({*stream, {1, 4}, *gain, nullptr, 0.1F, &output, {-0.3F, 1.2F}});
  });
}

Results gate_case(Device& device) {
  const auto gates = random_rows(device, 3, 288, 5, 3), factors = random_rows(device, 3, 288, 6, 2);
  return operand_after(device, 3, 288, [&](Operand& output) {
    device.tower_ops().activate({*gates, 3, TowerActivation::kGeluTanh, output, factors.get(), {-1, 2}});
  });
}

enum class Pairs : uint8_t { kNone, kHalves, kAdjacent, kQuarters };

Results attention_case(Device& device, int heads, int head_size, int slots, int rows, Pairs pairs) {
  const int width = heads * head_size, room = slots + 9;
  TowerOps& ops = device.tower_ops();
  const auto store = ops.make_store({heads, head_size, room, room});
  const auto poison = random_rows(device, room, width, 6, std::numeric_limits<float>::quiet_NaN());
  const auto angles = random_rows(device, room, head_size, 7, 1), queries = random_rows(device, rows, width, 8, 4);
  const auto early = random_rows(device, slots, width, 9, 2), late = random_rows(device, slots, width, 10, 2);
  const int distance = pairs == Pairs::kHalves ? head_size / 2 : pairs == Pairs::kQuarters ? head_size / 4 : 1;
  const auto rotation = [&](int first_row) {
    return PatchRotation{pairs == Pairs::kNone ? nullptr : angles.get(), first_row, distance};
  };
  return operand_after(device, rows, width, [&](Operand& output) {
    ops.store({*poison, *poison, rotation(0), *store, {0, room}});
    ops.store({*early, *late, rotation(2), *store, {0, 13}});
    ops.store({*late, *early, rotation(15), *store, {13, slots - 13}});
    ops.attend(
        {*queries, rows, rotation(5), *store, slots, output, pairs == Pairs::kQuarters ? Bounds{-0.5F, 1} : Bounds{}});
  });
}

}  // namespace

void add_tower_cases(std::vector<OpCase>& cases, Coverage coverage) {
  using enum TowerActivation;
  // A device may round an operand, a query or a share to 16 bits.
  constexpr double kTolerance = 1e-3;
  cases.push_back({"layer norm", kTolerance, [](Device& device) { return layer_norm_case(device, 288); }});
  cases.push_back({"RMS norms of heads and rows, within bounds", kTolerance, bounded_norms_case});
  cases.push_back({"gated GELU within bounds", kTolerance, gate_case});
  for (const auto& [name, kind] : {std::pair{"no activation", kNone}, {"GELU", kGelu}, {"tanh GELU", kGeluTanh}}) {
    cases.push_back({name, kTolerance, [kind](Device& device) { return activation_case(device, kind, 9, 0); }});
    // Here the two forms differ by several percent.
    cases.push_back({std::string(name) + " near -3", kTolerance,
                     [kind](Device& device) { return activation_case(device, kind, 0.5F, -3); }});
  }
  const auto add_attention = [&](int heads, int head_size, int slots, int rows, Pairs pairs) {
    cases.push_back(
        {"attention among " + std::to_string(slots) + " patches, with heads of " + std::to_string(head_size),
         2 * kTolerance, [=](Device& device) { return attention_case(device, heads, head_size, slots, rows, pairs); }});
  };
  add_attention(1, 96, 45, 7, Pairs::kAdjacent);
  add_attention(2, 64, 32, 5, Pairs::kNone);
  add_attention(1, 32, 20, 3, Pairs::kQuarters);
  if (coverage == Coverage::kQuick) return;
  add_attention(4, 72, 270, 70, Pairs::kHalves);
  add_attention(2, 16, 530, 25, Pairs::kAdjacent);
}

}  // namespace rekindle
