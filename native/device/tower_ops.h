// What a vision tower needs from a device beside its products. Each operation names its rows, and needs no batch.
#pragma once
#include "device/device.h"

namespace rekindle {

struct RowRange {
  int first;
  int count;
};

enum class TowerActivation : uint8_t { kNone, kGelu, kGeluTanh };

struct LayerNormOp {
  Floats& stream;
  RowRange rows;
  const Floats& gain;
  const Floats& bias;
  float epsilon;
  Operand* output;  // from its row 0; with null, the results replace the rows of `stream`
};

struct PatchShape {
  int heads;
  int head_size;  // a multiple of 8, up to 128
  int patches;    // the most that see each other
  int rows;       // the most in one operation
};

// The keys and values of one layer. Slots past those that are attended to may hold anything.
class PatchStore : public Resource {};

struct PatchRotation {
  const Floats* angles;  // for each patch the cosine of every pair, then the sines; null for no rotation
  int first_row;
  bool adjacent_pairs;
};

// Rotates the keys, and stores keys and values in these slots.
struct StorePatchesOp {
  const Floats& keys_values;
  PatchRotation rotation;
  PatchStore& store;
  RowRange slots;
};

// Rotates the queries. Each then sees the first `slots` slots, with scale 1 / sqrt(head_size).
struct AttendPatchesOp {
  const Floats& queries;
  int rows;  // at most `slots`
  PatchRotation rotation;
  PatchStore& store;
  int slots;
  Operand& output;
};

class TowerOps : public Resource {
 public:
  [[nodiscard]] virtual size_t store_bytes(const PatchShape& shape) const = 0;
  virtual std::unique_ptr<PatchStore> make_store(const PatchShape& shape) = 0;

  // Adds the first rows of `delta` to these rows of `stream`.
  virtual void add(const Floats& delta, Floats& stream, RowRange rows) = 0;
  virtual void layer_norm(const LayerNormOp& op) = 0;
  virtual void activate(const Floats& input, int rows, TowerActivation activation, Operand& output) = 0;
  virtual void store(const StorePatchesOp& op) = 0;
  virtual void attend(const AttendPatchesOp& op) = 0;
};

}  // namespace rekindle
