// What the recurrent blocks of a network need once its memory is planned: a store for their states on each card.
#pragma once
#include <algorithm>
#include <optional>

#include "device/device.h"
#include "device/host_access.h"
#include "model/placement.h"
#include "model/spec/field.h"

namespace rekindle {

class StateLayers {
 public:
  void begin(int network_layer) { network_layer_ = network_layer; }
  // Returns the layer's index among the recurrent ones.
  int add(const Field& spec, const DeltaShape& shape) {
    spec.require(empty() || shape == layer_, "of the same shape as the other DeltaNet layers");
    layer_ = shape;
    owners_.push_back(network_layer_);
    return static_cast<int>(owners_.size()) - 1;
  }

  // Only scored rows can be tentative, so the journal needs no more. Nothing if there is no recurrent layer.
  [[nodiscard]] std::optional<StateShape> shape(const BatchLimits& limits) const {
    if (empty()) return std::nullopt;
    return StateShape{layer_, static_cast<int>(owners_.size()), limits.scored_rows};
  }
  [[nodiscard]] bool empty() const { return owners_.empty(); }
  [[nodiscard]] int count_in(const Stage& stage) const {
    return count_before(stage.end_layer) - count_before(stage.first_layer);
  }

  void attach(std::span<Device* const> cards, const Placement& placement, const BatchLimits& limits,
              StateCounts counts) {
    const std::optional<StateShape> whole = shape(limits);
    for (const Stage& stage : placement.stages()) {
      if (!whole || count_in(stage) == 0) continue;
      Device& device = *cards[stage.card];
      stores_.push_back(placement.has_several_cards()
                            ? device.host_access()->make_state_part(*whole, counts, count_before(stage.first_layer),
                                                                    count_in(stage),
                                                                    stores_.empty() ? nullptr : stores_.front().get())
                            : device.make_state_store(*whole, counts));
      homes_.insert(homes_.end(), count_in(stage), stores_.back().get());
    }
  }
  [[nodiscard]] StateStore& store_of(int layer) const { return *homes_[layer]; }

  // As those of a StateStore, for all layers.
  void clear(StateId id) const {
    for (const auto& store : stores_) store->clear(id);
  }
  void copy(StateId from, StateId to) const {
    for (const auto& store : stores_) store->copy(from, to);
  }
  void replay(StateId id, int first_row, int rows) const {
    for (const auto& store : stores_) store->replay(id, first_row, rows);
  }
  // Each store waits for its own card, and all give the same bytes.
  [[nodiscard]] std::span<std::byte> snapshot_bytes(StateId id) const {
    std::span<std::byte> bytes;
    for (const auto& store : stores_) bytes = store->snapshot_bytes(id);
    return bytes;
  }

 private:
  [[nodiscard]] int count_before(int network_layer) const {
    return static_cast<int>(std::ranges::lower_bound(owners_, network_layer) - owners_.begin());
  }

  DeltaShape layer_{};
  int network_layer_ = 0;
  std::vector<int> owners_;  // the network's layer for each recurrent one
  std::vector<std::unique_ptr<StateStore>> stores_;
  std::vector<StateStore*> homes_;
};

}  // namespace rekindle
