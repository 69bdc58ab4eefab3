#include "device/cuda/attention.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kv_store.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {
namespace {

HeadArgs head_args(CudaProgram& program, const Floats& qkv, int heads, const KvLayer& kv) {
  const auto& store = static_cast<const CudaKvStore&>(kv.store);
  const StepView& step = program.step();
  require(heads % store.shape.kv_heads == 0 && kv.layer >= 0 && kv.layer < store.shape.layers,
          "the heads and the store of an attention do not match");
  program.limit_pages(kv.page_group, store.pages);
  return {.qkv = rows_of(qkv, step.row_count, qkv.width),
          .rows = step.rows,
          .tables = step.tables + kv.page_group,
          .pages = store.layer(kv.layer),
          .queries = program.attention_scratch(heads, store.shape.head_size).queries,
          .qkv_stride = qkv.width,
          .page_groups = step.page_groups,
          .heads = heads,
          .kv_heads = store.shape.kv_heads,
          .head_size = store.shape.head_size,
          .kv_type = store.shape.type};
}

}  // namespace

void store_kv(const Stream& stream, CudaProgram& program, const StoreKvOp& op) {
  StoreKvArgs args{head_args(program, op.qkv, op.heads, op.kv)};
  args.row_heads = args.heads + (op.queries_only ? 0 : 2 * args.kv_heads);
  require(args.row_heads * args.head_size <= op.qkv.width, "a row is too short for its heads");
  const auto norm_of = [&](const HeadNorm& norm) {
    return HeadNormArgs{optional_rows_of(norm.weight, 1, args.head_size), norm.epsilon};
  };
  args.query_norm = norm_of(op.query_norm), args.key_norm = norm_of(op.key_norm),
  args.value_norm = norm_of(op.value_norm);
  args.query_growth = op.query_growth;
  if (const auto* rope = static_cast<const CudaRope*>(op.rope)) {
    require(2 * rope->pairs <= args.head_size, "a rotation does not fit its head");
    program.limit_positions(rope->positions);
    args.rotation = rope->table(), args.pairs = rope->pairs, args.adjacent_pairs = rope->adjacent_pairs;
    args.sections = rope->sections, args.turning_pairs = rope->turning_pairs;
  }
  launch_rotate_store(stream, args, program.step().row_count);
}

void attend(const Stream& stream, const Card& card, CudaProgram& program, const AttendOp& op) {
  const StepView& step = program.step();
  AttentionArgs args{head_args(program, op.qkv, op.heads, op.kv)};
  args.sinks = optional_rows_of(op.sinks, 1, op.heads);
  args.partials = program.attention_scratch(op.heads, args.head_size).partials;
  args.output = view_of(op.output, step.row_count, op.heads * args.head_size);
  args.score_scale = std::numbers::log2e_v<float> / op.score_divisor;
  args.window = op.window > 0 ? op.window : std::numeric_limits<int>::max();
  args.whole_segments = !op.causal, args.whole_images = op.whole_images;
  args.gates = op.gated ? args.qkv + op.first_gate(args.head_size) : nullptr;
  args.round_chunks = step.round_chunks;

  int rounds = 0;
  for (const SegmentList& list : step.lists) rounds = std::max(rounds, count_rounds(args, list));
  for (; args.round < rounds; args.round++) {
    for (const SegmentList& list : step.lists) {
      if (args.round < count_rounds(args, list)) launch_attend(stream, args, list, card);
    }
    if (args.round + 1 < rounds) launch_carry(stream, args, step.row_count);
  }
  launch_merge(stream, args, step.row_count);
}

}  // namespace rekindle::cuda
