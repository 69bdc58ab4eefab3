// What a vision tower needs from a device beside its products. Each operation names its rows, and needs no batch.
#pragma once
#include <limits>

#include "device/device.h"

namespace rekindle {

struct RowRange {
  int first;
  int count;
};

enum class TowerActivation : uint8_t { kNone, kGelu, kGeluTanh };

// Values are clamped to these. A NaN stays one.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  [[nodiscard]] constexpr float clamp(float value) const { return value < low ? low : value > high ? high : value; }
  bool operator==(const Bounds&) const = default;
};

// In place, the gain may be narrower than a row. Each piece of that width, such as a head, is then normed by itself.
struct LayerNormOp {
  Floats& stream;
  RowRange rows;
  const Floats& gain;
  const Floats* bias;  // with null it is an RMS norm, which leaves the mean in
  float epsilon;
  Operand* output;  // from its row 0; with null, the results replace the rows of `stream`
  Bounds bounds{};  // of the results
};

// output = activation(input), times `factors` if there are any.
struct ActivateOp {
  const Floats& input;
  int rows;
  TowerActivation activation;
  Operand& output;
  const Floats* factors = nullptr;
  Bounds bounds{};  // of the results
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
  int pair_distance;  // a head is cut into runs of twice this length, whose two halves pair up
};

// Rotates the keys, and stores keys and values in these slots.
struct StorePatchesOp {
  const Floats& keys;
  const Floats& values;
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
  Bounds bounds{};  // of the results
};

class TowerOps : public Resource {
 public:
  virtual std::unique_ptr<PatchStore> make_store(const PatchShape& shape) = 0;

  // Adds the first rows of `delta` to these rows of `stream`.
  virtual void add(const Floats& delta, Floats& stream, RowRange rows) = 0;
  virtual void layer_norm(const LayerNormOp& op) = 0;
  virtual void activate(const ActivateOp& op) = 0;
  // In its first rows.
  virtual void clamp(Floats& values, int rows, Bounds bounds) = 0;
  virtual void store(const StorePatchesOp& op) = 0;
  virtual void attend(const AttendPatchesOp& op) = 0;
};

}  // namespace rekindle
