// Turns an image into rows of a prompt, in steps that are short enough to run between those of decoding.
#pragma once
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "model/parts/weights.h"
#include "model/vision/patch_grid.h"
#include "model/vision/pooling.h"
#include "model/vision/tower_spec.h"

namespace rekindle {

class Tower {
 public:
  // Loads the weights, and makes room for the largest image.
  Tower(Device& device, const TowerSpec& spec);
  Tower(const Tower&) = delete;
  Tower& operator=(const Tower&) = delete;
  ~Tower() = default;

  // Throws if the device cannot run a matrix.
  static void count_weights(const DeviceProfile& device, const TowerSpec& spec, WeightBytes& bytes);
  // What it takes of a device's memory beside its weights.
  static size_t scratch_bytes(const DeviceProfile& device, const TowerSpec& spec);
  // Of main memory, for the rows of images that are being read or may come again.
  static size_t row_budget(const TowerSpec& spec);
  [[nodiscard]] const TowerSpec& spec() const { return spec_; }
  // 0 for a size that it cannot take. Any thread may ask.
  [[nodiscard]] int rows_for(int width, int height) const;

  // Drops the image that was under way. Pixels are RGB bytes, row by row.
  void begin(int width, int height, std::vector<uint8_t> pixels);
  // Runs part of a layer on some of the patches. True once the rows are ready.
  bool step();
  std::vector<float> take_rows();

 private:
  // Both are empty where the tower has none.
  struct Norm {
    const Floats *gain, *bias;
  };
  struct Linear {
    Projection projection;
    Bounds input, output;
  };
  struct Layer {
    bool windowed;
    Norm attention_norm, query_norm, key_norm, value_norm, attention_post_norm, ffn_norm, ffn_post_norm;
    Linear query, key, value, output, gate, up, down;
  };
  // A product with buffers of its own.
  struct Product {
    Projection projection;
    std::unique_ptr<Operand> input;
    std::unique_ptr<Floats> output;
  };
  struct Step {
    int product_rows;
    std::function<void()> run;
  };

  const Floats* load_vector(const std::optional<MatrixSource>& source);
  Norm load_norm(const std::optional<AffineSpec>& norm);
  Linear load_linear(const std::optional<AffineSpec>& linear);
  void load_layers();
  Product load_product(const AffineSpec& linear, int rows);

  void plan(RowRange rows, int patches_per_row, const std::function<void(RowRange)>& run);
  void embed(RowRange rows);
  void store(const Layer& layer, RowRange group, RowRange rows);
  void transform(const Layer& layer, RowRange group, RowRange rows);
  void project(RowRange rows);
  [[nodiscard]] std::vector<float> merge_cells(std::vector<float> patches) const;
  // In place.
  void normalize(Floats& values, RowRange rows, const Norm& norm);
  // From the stream to `narrow_`, within the bounds of the matrix that will read it.
  void normalize_for(const Linear& reader, RowRange rows, const Norm& norm);
  void multiply(const Linear& linear, const Operand& input, int rows, Floats& output);
  void add_to_stream(RowRange rows, const Norm& post_norm);
  void multiply(Product& product, const Floats& input, int rows, TowerActivation activation);
  [[nodiscard]] PatchRotation rotation(RowRange rows) const { return {angles_.get(), rows.first, spec_.pair_distance}; }

  Device& device_;
  TowerOps& ops_;
  const TowerSpec spec_;
  const int chunk_rows_;

  std::vector<std::unique_ptr<Resource>> weights_;
  std::vector<float> positions_;
  Product patch_;
  Norm pixel_norm_, patch_norm_, input_norm_, final_norm_;
  std::optional<Pooling> pooling_;
  std::vector<Layer> layers_;
  std::vector<Product> projector_;

  std::unique_ptr<Floats> stream_, angles_, patches_, delta_, keys_, gates_, hidden_, cells_;
  std::unique_ptr<Operand> narrow_, wide_;
  std::unique_ptr<PatchStore> store_;
  std::unique_ptr<Program> program_;

  PatchGrid grid_;
  std::vector<uint8_t> pixels_;
  std::deque<Step> steps_;
  std::vector<float> rows_;
};

}  // namespace rekindle
