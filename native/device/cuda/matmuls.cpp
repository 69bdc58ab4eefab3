#include "device/cuda/matmuls.h"

#include <array>

#include "device/cuda/kernels/rows.h"
#include "device/cuda/matrix.h"

namespace rekindle::cuda {
namespace {

// One launch for all parts that read this form of the input.
template <class Input>
void multiply_form(const Stream& stream, const CudaSwitches& switches, std::span<const Projection> parts,
                   InputForm form, const Input* input, int blocks, Floats& output, const MatmulRows& rows) {
  MatmulArgs args{
      {}, input, blocks * (kBlock / Input::kValues), rows.count, output.width, rows.slot_tiles, rows.slots_per_tile};
  float* results = rows_of(output, rows.count, output.width);
  int used = 0;
  for (const auto& [matrix, bias] : parts) {
    const int outputs = matrix->rows / rows.experts;
    if (input_form(matrix->type) == form)
      args.parts[used++] = {tiles_of(*matrix), optional_rows_of(bias, 1, matrix->rows), results, outputs, matrix->type};
    results += outputs;
  }
  if (used == 0) return;
  require(input != nullptr, "an operand was not made for the type of a matrix that reads it");
  launch_matmul<Input>(stream, args, switches);
}

}  // namespace

void multiply(const Stream& stream, const CudaSwitches& switches, std::span<const Projection> parts,
              const Operand& input, Floats& output, const MatmulRows& rows) {
  require(!parts.empty() && parts.size() <= kMaxProjections, "a product has no parts, or too many");
  const int columns = parts.front().matrix->columns;
  int width = 0;
  for (const Projection& part : parts) {
    require(part.matrix->columns == columns, "the parts of a product differ in their columns");
    require(rows.experts == 1 || part.matrix->rows % (rows.experts * kTileRows) == 0, "an expert starts inside a tile");
    width += part.matrix->rows / rows.experts;
  }
  require(output.width == width, "an operation's floats have the wrong shape");
  const OperandView view = view_of(input, rows.count, columns);
  multiply_form(stream, switches, parts, InputForm::kCoarse, view.coarse, view.blocks, output, rows);
  multiply_form(stream, switches, parts, InputForm::kFine, view.fine, view.blocks, output, rows);
  multiply_form(stream, switches, parts, InputForm::kHalf, view.half, view.blocks, output, rows);
}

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
  const int size = slots_per_tile(shape.routing, rows, switches_);
  return {slot_tile_count(shape.routing, rows, size) * size, shape.routing.experts, nullptr, size};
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

  launch_route(stream_, {experts_.as<int>(), shares_.as<float>(), slots, tiles_.as<SlotTile>(),
                         rows_of(op.scores, rows, routing.experts), step.rows, routing, rows, sorted.slots_per_tile,
                         from, to, optional_rows_of(op.scales, 1, routing.experts)});
  multiply(stream_, switches_, std::array{op.gate, op.up}, input_, gate_up_, sorted);
  launch_glu(stream_, {gate_up_.row(0), shape.expert_width, gated_.view(), routing.activation, slots, routing.clamp},
             rows * routing.used);
  multiply(stream_, switches_, {&op.down, 1}, gated_, results_, sorted);
  launch_mix(
      stream_,
      {results_.row(0), shares_.as<float>(), slots, rows_of(op.output, rows, shape.width), routing.used, shape.width},
      rows);
}

}  // namespace rekindle::cuda
