// What a forward pass needs from a machine: coarse operations over a packed batch.
//
// Every back end keeps one promise. The bits of a row's result depend on that row and on the keys and values
// that it sees, and never on the other rows, the split into steps, the pages' ids or the number of threads.
#pragma once
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/delta_net.h"
#include "device/ops.h"
#include "device/profile.h"
#include "device/sampling.h"

namespace rekindle {

class HostAccess;
class TowerOps;

// One thread drives a device. Every failure is an exception whose message names the cause.
class Device : public Resource, public virtual DeviceProfile {
 public:
  // Equal for devices that give the same bits. Saved KV is filed under it, so its text must not change.
  [[nodiscard]] virtual std::string arithmetic_id() const = 0;
  // Without its `reserved_bytes`.
  [[nodiscard]] virtual size_t free_bytes() const = 0;
  // How many inputs share one scale when they are rounded to 8 bits for this type. 0 if they are not.
  [[nodiscard]] virtual int rounding_block(WeightType type) const = 0;
  // What the largest of them becomes.
  [[nodiscard]] virtual int rounding_peak(WeightType /*type*/) const { return 127; }

  // Before the weights. It allocates the scratch space, so that no step of the loaded model can run out of memory.
  virtual void prepare_for(const ModelNeeds& /*needs*/) {}
  // Null where all memory is main memory.
  virtual HostAccess* host_access() { return nullptr; }

  // So far. A step that captures a graph takes longer than later ones of its shape.
  [[nodiscard]] virtual int64_t graph_captures() const { return 0; }
  // Lines for the log, about trouble that cost only speed.
  virtual std::vector<std::string> take_warnings() { return {}; }
  // Waits until every `KvStore::read_page` has written its bytes, but not for programs that were run since.
  virtual void finish_page_reads() {}

  virtual std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) = 0;
  virtual std::unique_ptr<Floats> make_floats(int rows, int width) = 0;
  // `readers` are the types of all matrices that it will be multiplied by.
  virtual std::unique_ptr<Operand> make_operand(int rows, int width, std::span<const WeightType> readers) = 0;
  virtual std::unique_ptr<Rope> make_rope(const RopeSpec& spec, int positions) = 0;
  virtual std::unique_ptr<KvStore> make_kv_store(const KvShape& shape, int pages) = 0;
  virtual std::unique_ptr<StateStore> make_state_store(const StateShape& shape, StateCounts counts) = 0;
  // The readers are the types of all gate and up matrices, and of all down matrices.
  virtual std::unique_ptr<ExpertSpace> make_expert_space(const ExpertShape& shape, int rows,
                                                         std::span<const WeightType> input_readers,
                                                         std::span<const WeightType> gated_readers) = 0;
  // `operations` makes the same calls of those below whatever the batch, and nothing else. It need not be called
  // for every run. Operations on kScored rows do nothing when there are none.
  virtual std::unique_ptr<Program> make_program(const BatchLimits& limits, std::function<void()> operations) = 0;

  virtual void embed(const Matrix& embedding, float scale, Floats& output) = 0;
  virtual void norm(const NormOp& op) = 0;
  virtual void matmul(const MatmulOp& op) = 0;
  virtual void store_kv(const StoreKvOp& op) = 0;
  virtual void attend(const AttendOp& op) = 0;
  virtual void delta_net(const DeltaNetOp& op) = 0;
  // The rows of the two, side by side.
  virtual void join(const Floats& left, const Floats& right, Operand& output) = 0;
  // output = activation(first half of a row) * second half. The next operation must be the one matmul that reads it.
  virtual void glu(const Floats& gate_up, Activation activation, Operand& output) = 0;
  virtual void gate_layer_input(const LayerInputOp& op) = 0;
  virtual void convolve(const ConvolveOp& op) = 0;
  virtual void add(const AddOp& op) = 0;
  virtual void tap(const TapOp& op) = 0;
  // values = values / rms(values) * gain, in each row.
  virtual void normalize(Floats& values, const Floats& gain, float epsilon) = 0;
  // `normalize` on `delta`, which is that of `op`, and then `op`: with their bits, but `delta` is left undefined.
  virtual void normalize_and_norm(Floats& delta, const Floats& gain, float epsilon, const NormOp& op) {
    normalize(delta, gain, epsilon);
    norm(op);
  }
  virtual void experts(const ExpertsOp& op) = 0;
  // logits = cap * tanh(scale * logits / cap), in the scored rows. A cap of 0 leaves only the scale.
  virtual void cap_logits(Floats& logits, float scale, float cap) = 0;

  // For `Program::run_once`.
  virtual TowerOps& tower_ops() = 0;

  // Request i is for row i, and leaves the logits as they are.
  virtual std::vector<Sample> sample(const Floats& logits, std::span<const SampleRequest> requests) = 0;
};

}  // namespace rekindle
