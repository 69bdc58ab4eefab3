// The tensors of a network. A block names each with the shape that it needs, so no kernel can reach past a buffer.
#pragma once
#include <deque>

#include "model/parts/scratch.h"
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

// The bytes of some weights.
struct WeightBytes {
  size_t in_file = 0;   // or after a conversion
  size_t matrices = 0;  // on the device, with their padding
  size_t vectors = 0;

  // Throws if the device cannot run the matrix.
  void add_matrix(const Device& device, const MatrixSource& source, const std::string& name);
  void add_vector(const MatrixSource& source);
};

class Weights {
 public:
  Later<Matrix> matrix(const Field& field, int rows, int columns);
  // It multiplies `input`.
  Linear linear(const Field& field, int outputs, Input& input);
  // These two are empty if the field is absent. A number stands for a vector that is full of it.
  Later<Floats> vector(const Field& field, int length);
  Norm norm(const Field& field, int width);
  Later<Floats> ones(int length);
  // Each value passes through `map` as it is loaded.
  Later<Floats> mapped_vector(const Field& field, int length, float (*map)(float));

  void count(const Device& device, WeightBytes& bytes) const;
  void load(Device& device);

 private:
  template <class T>
  struct Entry {
    std::string name;
    MatrixSource source;
    std::unique_ptr<T> loaded{};
  };

  std::deque<Entry<Matrix>> matrices_;
  std::deque<Entry<Floats>> vectors_;
};

MatrixSource constant_vector(float value, int length);
// All values of these rows.
std::vector<float> read_floats(const MatrixSource& source, int first_row, int rows);
std::unique_ptr<Floats> load_vector(Device& device, const MatrixSource& source);

}  // namespace rekindle
