#include "device/cuda/matmuls.h"

#include "device/cuda/matrix.h"

namespace rekindle::cuda {
namespace {

// One launch for all parts that read this form of the input.
template <class Input>
void multiply_form(const Stream& stream, const CudaSwitches& switches, std::span<const Projection> parts,
                   std::span<const FetchedPart> fetched, InputForm form, const Input* input, int blocks, Floats& output,
                   const MatmulRows& rows) {
  MatmulArgs args{.input = input,
                  .row_tiles = blocks * (kBlock / Input::kValues),
                  .tokens = rows.count,
                  .output_stride = output.width,
                  .slot_tiles = rows.slot_tiles,
                  .slots_per_tile = rows.slots_per_tile,
                  .frames = rows.frames};
  float* results = rows_of(output, rows.count, output.width);
  int used = 0;
  for (size_t index = 0; index < parts.size(); index++) {
    const auto& [matrix, bias] = parts[index];
    const int outputs = matrix->rows / rows.experts;
    const FetchedPart at = fetched.empty() ? FetchedPart{tiles_of(*matrix), 0, outputs} : fetched[index];
    if (input_form(matrix->type) == form && at.rows > 0) {
      args.parts[used++] = {at.tiles,       optional_rows_of(bias, 1, matrix->rows), results, at.rows, matrix->type,
                            at.frame_offset};
    }
    results += outputs;
  }
  if (used == 0) return;
  require(input != nullptr, "an operand was not made for the type of a matrix that reads it");
  launch_matmul<Input>(stream, args, switches);
}

}  // namespace

void multiply(const Stream& stream, const CudaSwitches& switches, std::span<const Projection> parts,
              const Operand& input, Floats& output, const MatmulRows& rows, std::span<const FetchedPart> fetched) {
  require(!parts.empty() && parts.size() <= kMaxProjections, "a product has no parts, or too many");
  const int columns = parts.front().matrix->columns;
  int width = 0;
  for (const Projection& part : parts) {
    require(part.matrix->columns == columns, "the parts of a product differ in their columns");
    require(rows.experts == 1 || part.matrix->rows % (rows.experts * kTileRows) == 0, "an expert starts inside a tile");
    require(is_on_host(*part.matrix) != fetched.empty(), "a matrix in host memory has not been fetched");
    width += part.matrix->rows / rows.experts;
  }
  require(output.width == width, "an operation's floats have the wrong shape");
  const OperandView view = view_of(input, rows.count, columns);
  multiply_form(stream, switches, parts, fetched, InputForm::kCoarse, view.coarse, view.blocks, output, rows);
  multiply_form(stream, switches, parts, fetched, InputForm::kFine, view.fine, view.blocks, output, rows);
  multiply_form(stream, switches, parts, fetched, InputForm::kHalf, view.half, view.blocks, output, rows);
}

}  // namespace rekindle::cuda
