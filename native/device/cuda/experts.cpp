#include "device/cuda/experts.h"

#include <array>

#include "device/cuda/expert_cache.h"
#include "device/cuda/kernels/rows.h"

namespace rekindle::cuda {

CudaExperts::CudaExperts(const Stream& stream, const CudaSwitches& switches, const ExpertShape& shape, int rows,
                         std::span<const WeightType> input_readers, std::span<const WeightType> gated_readers)
    : ExpertSpace(shape),
      stream_(stream),
      switches_(switches),
      rows_(rows),
      slot_count_(slots_for(rows).count),
      experts_(sizeof(int) * rows * shape.routing.used),
      shares_(sizeof(float) * rows * shape.routing.used),
      slots_(experts_.size()),
      tiles_(sizeof(SlotTile) * slot_count_ / kTileTokens),
      input_(stream, slot_count_, shape.width, input_readers),
      gated_(stream, slot_count_, shape.expert_width, gated_readers),
      gate_up_(stream, slot_count_, 2 * shape.expert_width),
      results_(stream, slot_count_, shape.width) {}

MatmulRows CudaExperts::slots_for(int rows) const {
  return {count_slots(shape.routing, rows, switches_), shape.routing.experts, nullptr,
          slots_per_tile(shape.routing, rows, switches_)};
}

void CudaExperts::run(const ExpertsOp& op, const StepView& step) {
  const Routing& routing = shape.routing;
  const int rows = step.row_count;
  require(rows <= rows_ && routing.used <= routing.experts && routing.experts <= kMaxExperts,
          "there are more rows or experts than there is room for");
  const OperandView from = view_of(op.input, rows, shape.width), to = input_.view();
  require((from.coarse != nullptr || to.coarse == nullptr) && (from.fine != nullptr || to.fine == nullptr) &&
              (from.half != nullptr || to.half == nullptr),
          "an operand was not made for the type of a matrix that reads it");
  int* slots = slots_.as<int>();
  MatmulRows sorted = slots_for(rows);
  sorted.slot_tiles = tiles_.as<SlotTile>();

  const RoutingArgs routed{experts_.as<int>(),
                           shares_.as<float>(),
                           slots,
                           tiles_.as<SlotTile>(),
                           rows_of(op.scores, rows, routing.experts),
                           step.rows,
                           routing,
                           rows,
                           sorted.slots_per_tile,
                           from,
                           to,
                           optional_rows_of(op.scales, 1, routing.experts)};
  launch_route(stream_, routed);
  auto* cache = static_cast<CudaExpertCache*>(op.cache);
  std::span<const FetchedPart> gate_and_up, down;
  if (cache != nullptr) {
    sorted.frames = cache->bring(routed);
    gate_and_up = std::span(cache->parts()).first(2), down = std::span(cache->parts()).last(1);
  }
  multiply(stream_, switches_, std::array{op.gate, op.up}, input_, gate_up_, sorted, gate_and_up);
  launch_glu(stream_, {gate_up_.row(0), shape.expert_width, gated_.view(), routing.activation, slots, routing.clamp},
             rows * routing.used);
  multiply(stream_, switches_, {&op.down, 1}, gated_, results_, sorted, down);
  if (cache != nullptr) cache->collect(routed, results_);
  launch_mix(
      stream_,
      {results_.row(0), shares_.as<float>(), slots, rows_of(op.output, rows, shape.width), routing.used, shape.width},
      rows);
}

}  // namespace rekindle::cuda
