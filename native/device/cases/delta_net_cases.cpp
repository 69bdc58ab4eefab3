// The cases of the table for the Gated DeltaNet.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/cases/op_case_support.h"

namespace rekindle::cases {
namespace {

constexpr int kJournalRows = 8, kLayer = 1;
constexpr StateId kFirstSnapshot = 2, kSecondSnapshot = 3;

// Feeds one sequence through a layer in steps of any size, behind one row of another sequence.
class DeltaRig {
 public:
  DeltaRig(Device& device, const DeltaShape& shape, int length)
      : shape_(shape),
        inputs_(random_floats(static_cast<size_t>(length) * shape.projected_width(), 7)),
        store_(device.make_state_store({shape, kLayer + 1, kJournalRows}, {2, 2})),
        projected_(device.make_floats(length + 1, shape.projected_width())),
        mixed_(device.make_floats(length + 1, shape.mixed_width())),
        results_(device.make_floats(length + 1, shape.values())),
        norm_(floats_of(device, 1, random_floats(shape.value_size, 1))),
        decay_bias_(floats_of(device, 1, random_floats(shape.value_heads, 2))),
        viewer_(device, length + 1, shape.values(), WeightType::F16) {
    for (int tap = 0; tap < kConvTaps; tap++)
      taps_[tap] = floats_of(device, 1, random_floats(shape.channels(), 3 + tap));
    std::vector<float> decay(shape.value_heads);
    for (int head = 0; head < shape.value_heads; head++) decay[head] = -std::exp(static_cast<float>(head % 6 - 4));
    decay_ = floats_of(device, 1, decay);
    // Past 20, softplus is its input.
    inputs_[5 * shape.projected_width() - 1] = 30;
    program_ = device.make_program({length + 1, length + 1, 2, 2 * length, 0}, [this, &device] {
      for (int layer = 0; layer <= kLayer; layer++) {
        device.delta_net({*projected_,
                          *store_,
                          layer,
                          {taps_[0].get(), taps_[1].get(), taps_[2].get(), taps_[3].get()},
                          *decay_,
                          *decay_bias_,
                          *norm_,
                          1e-3F,
                          *mixed_,
                          *results_,
                          viewer_.operand()});
      }
      viewer_.project();
    });
    store_->clear(0);
  }

  StateStore& store() { return *store_; }

  // Runs these rows of the sequence on state 1, and returns their results.
  Results step(int position, int rows, int certain_rows, std::vector<SegmentState::Snapshot> snapshots = {}) {
    const size_t width = shape_.projected_width();
    projected_->write(0, std::span(inputs_).first(width));
    projected_->write(1, std::span(inputs_).subspan(position * width, rows * width));
    Batch batch{std::vector<Token>(rows + 1),
                {{0, 1, 0, {}, {0, 0, 0}}, {1, rows, position, {}, {1, certain_rows, 1, std::move(snapshots)}}},
                std::vector<int>(rows + 1)};
    // A GPU replays a small step as a graph when every row is scored.
    std::iota(batch.scored_rows.begin(), batch.scored_rows.end(), 0);
    program_->run(batch);
    return viewer_.read(1, rows);
  }

 private:
  DeltaShape shape_;
  std::vector<float> inputs_;
  std::unique_ptr<StateStore> store_;
  std::unique_ptr<Floats> projected_, mixed_, results_, norm_, decay_bias_, decay_;
  std::array<std::unique_ptr<Floats>, kConvTaps> taps_;
  Viewer viewer_;
  std::unique_ptr<Program> program_;
};

Results delta_case(Device& device, const DeltaShape& shape, int length) {
  DeltaRig rig(device, shape, length);
  StateStore& store = rig.store();
  store.clear(1);
  Results whole = rig.step(0, length, length, {{1, kFirstSnapshot}, {length - 9, kSecondSnapshot}});
  const auto expect = [&](int position, const Results& results, const std::string& change) {
    require_same_bits(results, std::span(whole).subspan(position * whole.size() / length), change);
  };

  store.copy(kFirstSnapshot, 1);
  expect(2, rig.step(2, 1, 1), "a snapshot");
  expect(3, rig.step(3, 2, 2), "a step of one row");

  const std::span<const std::byte> bytes = store.snapshot_bytes(kSecondSnapshot);
  std::ranges::copy(bytes, store.snapshot_bytes(kFirstSnapshot).begin());
  store.copy(kFirstSnapshot, 1);
  expect(length - 8, rig.step(length - 8, 3, 0), "a snapshot's bytes");
  expect(length - 8, rig.step(length - 8, 4, 1), "rows that were dropped");
  store.replay(1, 1, 1);
  expect(length - 6, rig.step(length - 6, 5, 0), "a replay of one row");
  store.replay(1, 1, 4);
  expect(length - 2, rig.step(length - 2, 2, 2), "a replay of several rows");
  return whole;
}

}  // namespace

void add_delta_net_cases(std::vector<OpCase>& cases, bool thorough) {
  std::vector<std::pair<DeltaShape, int>> shapes{{{1, 2, 128, 32}, 14}};
  if (thorough) {
    shapes.push_back({{2, 6, 16, 16, true}, 70});
    shapes.push_back({{2, 4, 48, 128}, 12});
  }
  for (const auto& [shape, length] : shapes) {
    const std::string name = "DeltaNet with keys of " + std::to_string(shape.key_size) + " and values of " +
                             std::to_string(shape.value_size);
    cases.push_back({name, 1e-3, [shape, length](Device& device) { return delta_case(device, shape, length); }});
  }
}

}  // namespace rekindle::cases
