// The Gated DeltaNet: a mixer that keeps a state of fixed size, and no KV.
//
// A row's channels pass a short convolution and silu, and are then heads of queries, of keys and of values. Queries and
// keys are scaled to length 1, and queries also by 1 / sqrt(key_size). Each value head has a matrix S of keys by
// values, which a row changes:  u = S'k;  d = beta (v - alpha u);  S = alpha S + k d';  result = S'q.
// Every back end does this row by row, so the bits cannot depend on how the rows are cut into steps.
#pragma once
#include "device/resources.h"

namespace rekindle {

inline constexpr int kConvTaps = 4;
inline constexpr float kDeltaNormEpsilon = 1e-6F;  // added to the sum of a query's or key's squares

struct DeltaShape {
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  bool keys_take_turns = false;  // value head h has key head h % key_heads; otherwise neighbours share one

  [[nodiscard]] constexpr int key_head_of(int value_head) const {
    return keys_take_turns ? value_head % key_heads : value_head / (value_heads / key_heads);
  }
  [[nodiscard]] constexpr int keys() const { return key_heads * key_size; }
  [[nodiscard]] constexpr int values() const { return value_heads * value_size; }
  [[nodiscard]] constexpr int channels() const { return 2 * keys() + values(); }

  // Heads are counted through the queries, the keys and the values.
  [[nodiscard]] constexpr int heads() const { return 2 * key_heads + value_heads; }
  [[nodiscard]] constexpr int size_of(int head) const { return head < 2 * key_heads ? key_size : value_size; }
  [[nodiscard]] constexpr int first_channel_of(int head) const {
    return head < 2 * key_heads ? head * key_size : 2 * keys() + (head - 2 * key_heads) * value_size;
  }

  // A projected row has the channels, a gate for each value, then for each value head beta's input, then alpha's.
  [[nodiscard]] constexpr int projected_width() const { return channels() + values() + 2 * value_heads; }
  // A mixed row has the queries, keys and values, then each beta, then each alpha.
  [[nodiscard]] constexpr int mixed_width() const { return (channels() + 2 * value_heads + 15) / 16 * 16; }
  // A row of the journal is a mixed one, and then the channels as they were projected.
  [[nodiscard]] constexpr int journal_width() const { return mixed_width() + channels(); }

  // A layer's state has the matrices, then the projected channels of the last rows, the oldest first.
  [[nodiscard]] constexpr size_t matrix_floats() const { return static_cast<size_t>(values()) * key_size; }
  [[nodiscard]] constexpr size_t layer_floats() const { return matrix_floats() + (kConvTaps - 1) * channels(); }

  bool operator==(const DeltaShape&) const = default;
};

struct StateShape {
  DeltaShape layer;
  int layers;
  int journal_rows;

  [[nodiscard]] size_t state_bytes() const { return sizeof(float) * layers * layer.layer_floats(); }
  [[nodiscard]] size_t journal_bytes() const { return sizeof(float) * layers * journal_rows * layer.journal_width(); }
};

// The states of a network's DeltaNet layers, and the journal of the last batch. All calls are outside a program.
class StateStore : public Resource {
 public:
  StateStore(const StateShape& shape, StateCounts counts) : shape(shape), counts(counts) {}

  // As before the first position. Only for a running state, as is `replay`.
  virtual void clear(StateId id) = 0;
  virtual void copy(StateId from, StateId to) = 0;
  // Changes the state as these rows of the journal would have, with the same bits.
  virtual void replay(StateId id, int first_row, int rows) = 0;
  // A snapshot's bytes, in a layout that only this kind of device knows. They hold until the device is used again.
  virtual std::span<std::byte> snapshot_bytes(StateId id) = 0;

  const StateShape shape;
  const StateCounts counts;
};

// output = rms(result) * norm * silu(gate), in each value head.
struct DeltaNetOp {
  const Floats& projected;
  StateStore& store;
  int layer;
  std::array<const Floats*, kConvTaps> taps;  // a weight for each channel; the last is for the row itself
  const Floats& decay;                        // alpha = exp(decay * softplus(its input + decay_bias))
  const Floats& decay_bias;
  const Floats& norm;
  float epsilon;
  Floats& mixed;    // scratch space, as is the next
  Floats& results;  // of the width of the values
  Operand& output;
};

}  // namespace rekindle
