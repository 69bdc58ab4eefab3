#include "device/cpu/experts.h"

#include <algorithm>
#include <cmath>

namespace rekindle::cpu {

Experts::Experts(const Kernels& kernels, ThreadPool& pool, const ExpertShape& shape, int rows)
    : ExpertSpace(shape),
      kernels_(kernels),
      pool_(pool),
      gate_up_(rows * shape.routing.used, 2 * shape.expert_width),
      results_(rows * shape.routing.used, shape.width) {}

// A score that is not a number wins, and so reaches the logits, where it is noticed.
void Experts::choose(const float* scores, std::span<Choice> choices) const {
  const Routing& routing = shape.routing;
  std::array<std::pair<float, int>, kMaxExperts> ranked;
  for (int e = 0; e < routing.experts; e++) ranked[e] = {std::isnan(scores[e]) ? -INFINITY : -scores[e], e};
  std::partial_sort(ranked.begin(), ranked.begin() + routing.used, ranked.begin() + routing.experts);
  const float peak = scores[ranked[0].second];
  float total = 0;
  for (int rank = 0; rank < (routing.softmax_over_all ? routing.experts : routing.used); rank++)
    total += std::exp(scores[ranked[rank].second] - peak);
  for (int rank = 0; rank < routing.used; rank++)
    choices[rank] = {ranked[rank].second, std::exp(scores[ranked[rank].second] - peak) / total, 0};
  std::ranges::sort(choices, {}, &Choice::expert);
}

void Experts::sort_by_expert() {
  std::array<int, kMaxExperts> counts{}, group_of{};
  for (const Choice& choice : choices_) counts[choice.expert]++;
  groups_.clear();
  for (int expert = 0, slot = 0; expert < shape.routing.experts; slot += counts[expert++]) {
    group_of[expert] = static_cast<int>(groups_.size());
    if (counts[expert] > 0) groups_.push_back({expert, slot, 0});
  }
  slots_.resize(choices_.size());
  for (int index = 0; index < std::ssize(choices_); index++) {
    Choice& choice = choices_[index];
    Group& group = groups_[group_of[choice.expert]];
    choice.slot = group.first_slot + group.slots++;
    slots_[choice.slot] = {index / shape.routing.used, group_of[choice.expert]};
  }
}

const ProductKernel& Experts::kernel_of(const Projection& part) const {
  return kernels_.products[static_cast<size_t>(part.matrix->type)];
}

size_t Experts::slot_bytes(const Projection& part) const {
  return divide_up(part.matrix->columns, kStretch) * kernel_of(part).stretch_bytes;
}

std::byte* Experts::room_for(const Projection& part, std::vector<CacheLine>& buffer) const {
  return grow_to(buffer, (slots_.size() + kTokenGroup) * slot_bytes(part));
}

void Experts::prepare(const Product& product, int slot, const float* values) const {
  const ProductKernel& kernel = kernel_of(product.part);
  const Group& group = groups_[slots_[slot].group];
  std::byte* first = product.inputs + group.first_slot * slot_bytes(product.part);
  kernel.prepare(values, product.part.matrix->columns, first + (slot - group.first_slot) * kernel.stretch_bytes,
                 group.slots * kernel.stretch_bytes);
}

// A task is two tiles of an expert. For few rows memory is the limit, so they lie apart and are read side by side.
void Experts::multiply(std::span<const Product> products, const HostFloats& output) {
  const int parts = static_cast<int>(products.size()), rows = output.width / parts, height = kernels_.tile_rows;
  const int tiles = rows / height, pairs = divide_up(tiles, 2);
  pool_.for_each(static_cast<int>(groups_.size()) * parts * pairs, [&](int task, int /*thread*/) {
    const Group& group = groups_[task / pairs / parts];
    const Product& product = products[task / pairs % parts];
    const auto& matrix = static_cast<const TiledMatrix&>(*product.part.matrix);
    const auto run = [&](int tile, int count) {
      const int row = tile * height, stacked_row = group.expert * rows + row;
      kernel_of(product.part)
          .multiply({matrix.tile(stacked_row / height), count, pairs, matrix.columns,
                     product.inputs + group.first_slot * slot_bytes(product.part), group.slots,
                     product.part.bias != nullptr ? host(*product.part.bias).row(0) + stacked_row : nullptr,
                     output.row(group.first_slot) + product.first_column + row, output.stride, rows - row});
    };
    const int pair = task % pairs;
    if (group.slots <= 2 * kTokenGroup) return run(pair, pair + pairs < tiles ? 2 : 1);
    for (int tile = 2 * pair; tile < std::min(tiles, 2 * pair + 2); tile++) run(tile, 1);
  });
}

// The clamped form is silu(sharpness * gate) * (up + 1) / sharpness, so one kernel serves both.
void Experts::activate(float* gate_up) const {
  const auto [limit, sharpness] = shape.routing.clamp;
  float* up = gate_up + shape.expert_width;
  if (limit > 0) {
    for (int i = 0; i < shape.expert_width; i++) {
      gate_up[i] = std::min(gate_up[i], limit) * sharpness;
      up[i] = (std::min(std::max(up[i], -limit), limit) + 1) / sharpness;
    }
  }
  const auto kernel = shape.routing.activation == Activation::kGelu ? kernels_.geglu : kernels_.swiglu;
  kernel(gate_up, up, shape.expert_width, gate_up);
}

void Experts::add_up(std::span<const Choice> choices, float* output) const {
  std::fill_n(output, shape.width, 0.F);
  for (const Choice& choice : choices) {
    std::transform(output, output + shape.width, results_.row(choice.slot), output,
                   [share = choice.share](float total, float result) { return total + share * result; });
  }
}

void Experts::run(const ExpertsOp& op, int rows) {
  const int used = shape.routing.used;
  choices_.resize(static_cast<size_t>(rows) * used);
  const auto choices_of = [&](int row) { return std::span(choices_).subspan(static_cast<size_t>(row) * used, used); };
  pool_.for_each(rows, [&](int row, int /*thread*/) { choose(host(op.scores).row(row), choices_of(row)); });
  if (op.scales != nullptr) {
    for (Choice& choice : choices_) choice.share *= host(*op.scales).row(0)[choice.expert];
  }
  sort_by_expert();

  const bool same_inputs = op.gate.matrix->type == op.up.matrix->type;
  const Product gate{op.gate, room_for(op.gate, inputs_[0]), 0};
  const Product up{op.up, same_inputs ? gate.inputs : room_for(op.up, inputs_[1]), shape.expert_width};
  pool_.for_each(rows * used, [&](int slot, int /*thread*/) {
    prepare(gate, slot, host(op.input).row(slots_[slot].row));
    if (!same_inputs) prepare(up, slot, host(op.input).row(slots_[slot].row));
  });
  multiply(std::array{gate, up}, gate_up_);

  const Product down{op.down, room_for(op.down, inputs_[0]), 0};
  pool_.for_each(rows * used, [&](int slot, int /*thread*/) {
    activate(gate_up_.row(slot));
    prepare(down, slot, gate_up_.row(slot));
  });
  multiply({&down, 1}, results_);
  pool_.for_each(rows, [&](int row, int /*thread*/) { add_up(choices_of(row), host(op.output).row(row)); });
}

}  // namespace rekindle::cpu
