// Real models with no values, for plans and dry runs.
#pragma once
#include "test/goals.h"
#include "test/random_model.h"

namespace rekindle::test {

struct HollowModel {
  Value spec;
  Value draft{};
};

// A shape of random_model.h in the weight types of its usual file. Muse Glimmer has its DFlash draft, and a hybrid its
// MTP head.
inline HollowModel hollow_model(const std::string& name) {
  ModelShape shape = shape_named(name);
  shape.hollow = true;
  HollowModel model{random_model(shape, name.starts_with("gpt-oss") ? "MXFP4_MOE"
                                        : shape.width % 256 == 0    ? "Q4_K_M"
                                                                    : "Q8_0")};
  if (name == "muse-glimmer-30b") {
    GoalSizes sizes = goal_sizes("full");
    sizes.draft.hollow = true;
    model.draft = random_dflash(model.spec, sizes.draft, sizes.weights, sizes.taps, 16);
  }
  if (shape.delta) model.draft = random_mtp(model.spec, shape, "Q4_K_M");
  return model;
}

// What the fit is tested on.
inline constexpr std::array kLargeShapes{"muse-glimmer-30b", "qwen3.5-27b", "qwen3.5-35b", "gemma4-26b",
                                         "gpt-oss-120b"};
inline const std::vector<std::vector<size_t>> kCardsInGib{{8}, {12}, {16}, {24}, {24, 24}};
inline constexpr std::array<size_t, 2> kHostsInGib{32, 128};

}  // namespace rekindle::test
