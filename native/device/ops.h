// The arguments of a device's operations.
#pragma once
#include "device/resources.h"

namespace rekindle {

// The rows that an operation works on. Results for the scored rows are packed, from row 0.
enum class RowSet : uint8_t { kAll, kScored };

// residual = (residual + delta * delta_scale) * sum_scale, if there is a delta; output = residual / rms(residual) *
// gain. With kScored, it reads the batch's scored rows of both, and what it leaves in `residual` is undefined.
struct NormOp {
  Floats& residual;
  const Floats* delta;
  const Floats& gain;
  float epsilon;
  Operand& output;
  RowSet rows = RowSet::kAll;
  float delta_scale = 1;
  float sum_scale = 1;
  bool divides = true;  // otherwise the rms is left out
};

struct Projection {
  const Matrix* matrix;
  const Floats* bias;  // may be null
};

// At most kMaxProjections matrices that share their input. Their results lie side by side and fill a row of `output`.
inline constexpr int kMaxProjections = 4;
struct MatmulOp {
  std::span<const Projection> parts;
  const Operand& input;
  Floats& output;
  RowSet rows = RowSet::kAll;
};

// Where one layer's keys and values lie.
struct KvLayer {
  KvStore& store;
  int page_group;  // which of a segment's page tables
  int layer;       // within the store
};

// An RMS norm over each head.
struct HeadNorm {
  const Floats* weight = nullptr;  // null for no norm
  float epsilon = 0;
};

// Queries are multiplied by 1 + rate * ln(1 + floor(position / period)), which keeps attention sharp at great depth.
struct QueryGrowth {
  float rate = 0;
  int period = 1;
};

// Norms and rotates queries and keys, and stores keys and values.
struct StoreKvOp {
  Floats& qkv;  // a row has all query heads, then keys, then values; what is left in it is for `attend` alone
  int heads;    // of queries; there may be none
  KvLayer kv;
  const Rope* rope;  // null for no rotation
  HeadNorm query_norm{}, key_norm{};
  QueryGrowth query_growth{};
  HeadNorm value_norm{};
  bool queries_only = false;  // a row has no keys and values, and the pages stay as they are
};

// Attends with the queries of the last `store_kv`, which must have had the same `qkv`.
struct AttendOp {
  const Floats& qkv;
  int heads;
  KvLayer kv;
  Operand& output;
  float score_divisor;            // usually sqrt(head_size)
  int window = 0;                 // a row sees this many positions, its own included; 0 for all
  bool causal = true;             // otherwise a row also sees the later rows of its segment
  bool gated = false;             // a row of `qkv` ends in a gate for each result, whose sigmoid multiplies it
  const Floats* sinks = nullptr;  // for each head, a score that joins the softmax and has no value
  bool whole_images = false;      // the rows of an image's segment see each other, even if it is causal

  [[nodiscard]] bool sees_all_of(const Segment& segment) const { return !causal || (whole_images && segment.is_image); }
  [[nodiscard]] int first_gate(int head_size) const { return qkv.width - heads * head_size; }
};

// output = the sum over a row's experts, in order of index, of share * down(glu(gate(input), up(input))).
// Each matrix and each bias holds those of all experts, one after another.
struct ExpertsOp {
  const Floats& scores;
  const Operand& input;
  Projection gate, up, down;
  ExpertSpace& space;
  Floats& output;
  const Floats* scales = nullptr;  // for each expert, a factor of its share
  ExpertCache* cache = nullptr;    // if the matrices are in host memory
};

// Columns of `output`, from `first_column` on, become (residual + delta * delta_scale) * sum_scale.
struct TapOp {
  const Floats& residual;
  const Floats& delta;
  Floats& output;
  int first_column;
  float delta_scale = 1;
  float sum_scale = 1;
};

// output = gelu(gate) * (p / rms(p) * gain + e) * scale. p and e are as wide as the gate, and start at `first_column`
// of `projected` and of `embedded`.
struct LayerInputOp {
  const Floats& gate;
  const Floats& projected;
  const Floats& embedded;
  int first_column;
  const Floats& gain;
  float epsilon;
  float scale;
  Operand& output;
};

// A short convolution along each segment's rows, whose weights differ from row to row. Column c of row i becomes the
// sum over the taps t, in order, of (base[first_tap + t][c] + dynamic[i][first_tap + t][c / group_size]) * input[i -
// t][c]. A row before its segment counts as zeros. So the result depends on how rows are split, which only a draft can
// afford.
struct ConvolveOp {
  const Floats& input;
  const Floats& base;  // in one row
  const Floats& dynamic;
  Floats& output;  // not the input
  int first_tap;
  int taps;
  int group_size;
};

// total += values, each row of them times the sigmoid of its gate if there are gates.
struct AddOp {
  Floats& total;
  const Floats& values;
  const Floats* gates;  // of width 1
};

}  // namespace rekindle
