// The tensors of a network. A block names each with the shape that it needs, so no kernel can reach past a buffer.
#pragma once
#include <deque>

#include "model/parts/scratch.h"
#include "model/placement.h"
#include "model/spec/field.h"

namespace rekindle {

struct Linear {
  Later<Matrix> weight;
  Later<Floats> bias;

  explicit operator bool() const { return static_cast<bool>(weight); }
  [[nodiscard]] Projection get() const { return {weight.get(), bias.get()}; }
};

// An RMS norm.
struct Norm {
  Later<Floats> weight;
  float epsilon = 0;

  explicit operator bool() const { return static_cast<bool>(weight); }
};

// The matrices of a gated feed-forward network, or of all experts of a layer.
struct FeedForward {
  Linear gate, up, down;
  Later<ExpertCache> cache;  // stays null unless they are experts in host memory
};

// The table of a network's tokens. It lies in one of the two places, or with a tied head perhaps in both.
struct Embedding {
  Later<Matrix> on_card, on_host;

  [[nodiscard]] const Matrix& table() const { return on_host.get() != nullptr ? *on_host : *on_card; }
};

// The bytes of the weights that belong to one card.
struct WeightBytes {
  size_t in_file = 0;   // or after a conversion
  size_t matrices = 0;  // on the device, with their padding
  size_t vectors = 0;
  size_t on_host = 0;
  size_t frames = 0;
  size_t frame_in_each_layer = 0;  // what one more cached expert would take

  // As those of ModelNeeds.
  size_t staging = 0;
  int spilled_inputs = 0;
  int spilled_outputs = 0;
  std::set<WeightType> spilled_types{};

  // What one token reads, if its experts are chosen evenly.
  size_t read_on_card = 0;
  size_t read_on_host = 0;

  // Throws if the device cannot run the matrix.
  void add_matrix(const DeviceProfile& device, const MatrixSource& source, const std::string& name);
  void add_vector(const DeviceProfile& device, const MatrixSource& source);
};

class Weights {
 public:
  // For vectors that the first card reads as well as the main one.
  static constexpr int kSeveralCards = kNoLayer - 1;
  // The next tensors belong to this layer. At first they belong to none.
  void begin(int layer) { layer_ = layer; }

  Embedding embedding(const Field& field, int rows, int columns, bool is_head);
  // `routing` is null for a dense one.
  FeedForward feed_forward(const Field& spec, Input& input, Input& gated, const Routing* routing);
  Later<Matrix> matrix(const Field& field, int rows, int columns);
  // It multiplies `input`.
  Linear linear(const Field& field, int outputs, Input& input);
  // These two are empty if the field is absent. A number stands for a vector that is full of it.
  Later<Floats> vector(const Field& field, int length);
  Norm norm(const Field& field, int width);
  Later<Floats> ones(int length);
  // Each value passes through `map` as it is loaded.
  Later<Floats> mapped_vector(const Field& field, int length, float (*map)(float));

  // Of that layer, or 0.
  [[nodiscard]] int experts_in(int layer) const;
  [[nodiscard]] bool has_dense(int layer) const;

  // Adds those that belong to this card.
  void count(const DeviceProfile& device, const Placement& placement, int card, WeightBytes& bytes) const;
  void load(std::span<Device* const> cards, const Placement& placement);

 private:
  enum class Use : uint8_t { kProduct, kLookUp, kLookUpAndProduct, kDense, kExperts };

  template <class T>
  struct Entry {
    std::string name;
    MatrixSource source;
    int layer;
    Use use = Use::kProduct;
    std::unique_ptr<T> loaded{};
  };

  struct Group {
    int layer;
    size_t first_matrix;  // the gate; up and down follow it
    int experts, used;    // both 1 if it is dense
    FeedForward parts{};
    std::unique_ptr<ExpertCache> cache{};
  };

  [[nodiscard]] static bool is_spilled(const Entry<Matrix>& entry, const Placement& placement);
  void count_group(const DeviceProfile& device, const Group& group, const Placement& placement,
                   WeightBytes& bytes) const;

  int layer_ = kNoLayer;
  std::deque<Entry<Matrix>> matrices_;
  std::deque<Entry<Floats>> vectors_;
  std::deque<Group> groups_;
  std::unique_ptr<Matrix> host_embedding_;
};

MatrixSource constant_vector(float value, int length);
// All values of these rows.
std::vector<float> read_floats(const MatrixSource& source, int first_row, int rows);
std::unique_ptr<Floats> load_vector(Device& device, const MatrixSource& source);

}  // namespace rekindle
