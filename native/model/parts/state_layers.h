// What the recurrent blocks of a network need once its memory is planned: one store for all their states.
#pragma once
#include <optional>

#include "device/device.h"
#include "model/spec/field.h"

namespace rekindle {

class StateLayers {
 public:
  // Returns the layer's index in the store.
  int add(const Field& spec, const DeltaShape& shape) {
    spec.require(layers_ == 0 || shape == layer_, "of the same shape as the other DeltaNet layers");
    layer_ = shape;
    return layers_++;
  }

  // Only scored rows can be tentative, so the journal needs no more. Nothing if there is no recurrent layer.
  [[nodiscard]] std::optional<StateShape> shape(const BatchLimits& limits) const {
    return layers_ > 0 ? std::optional(StateShape{layer_, layers_, limits.scored_rows}) : std::nullopt;
  }
  [[nodiscard]] bool empty() const { return layers_ == 0; }

  void attach(Device& device, const BatchLimits& limits, StateCounts counts) {
    if (const auto whole = shape(limits)) store_ = device.make_state_store(*whole, counts);
  }
  [[nodiscard]] StateStore& store() const { return *store_; }

 private:
  DeltaShape layer_{};
  int layers_ = 0;
  std::unique_ptr<StateStore> store_;
};

}  // namespace rekindle
