// The forward pass, written once against Device.
#pragma once
#include <memory>
#include <vector>

#include "model/kv_plan.h"
#include "model/model_spec.h"
#include "model/network.h"

namespace rekindle {

class Decoder final : public Network {
 public:
  // Loads the weights. The context and the page groups follow in `attach_kv`, from the memory that is left then.
  // With a `target` these are the layers of a block draft, which borrow its embedding and head and are not causal.
  Decoder(Device& device, const ModelSpec& spec, const BatchLimits& limits, const Decoder* target = nullptr);
  void attach_kv(const KvPlan& plan, std::vector<PageGroup> groups, int context);

  [[nodiscard]] const NetworkShape& shape() const override { return shape_; }
  void forward(const Batch& batch) override { program_->run(batch); }
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override {
    return device_.sample(*logits_, requests);
  }
  std::vector<float> logits(int row) override;
  void copy_page(int group, PageId from, PageId to) override { stores_[group]->copy_page(from, to); }

  // The rest is for block drafts. The decoder owns what it loads.
  const Matrix* load_matrix(const MatrixSource& source);
  const Floats* load_vector(const std::optional<MatrixSource>& source);
  // Before `attach_kv`. Each step leaves in the result the residual stream after these layers, side by side.
  const Floats& tap(std::vector<int> layers);
  // Operations that norm these rows, and store every layer's keys and values of them.
  void store_context(Floats& context, const Floats& gain);

 private:
  struct Layer {
    int window;
    const Floats *attention_gain, *query_gain, *key_gain, *ffn_gain;
    std::vector<Projection> qkv, output, gate_up, down;
    KvPlan::Place kv;
  };

  Projection load_linear(const LinearSpec& linear);
  std::unique_ptr<Operand> operand_for(int width, std::initializer_list<std::vector<Projection> Layer::*> products);
  void operations();
  void attention(const Layer& layer, Floats& qkv, int heads);

  Device& device_;
  NetworkShape shape_;
  int heads_;
  bool whole_segments_;
  float epsilon_;
  RopeSpec rope_spec_;

  std::vector<std::unique_ptr<Resource>> weights_;
  const Matrix* embedding_;
  std::vector<Layer> layers_;
  const Floats* final_gain_;
  Projection head_;

  std::unique_ptr<Floats> residual_, delta_, qkv_, gate_up_, logits_;
  std::unique_ptr<Operand> normed_, attended_, gated_, last_;
  std::vector<int> taps_;
  std::unique_ptr<Floats> features_, context_kv_;
  std::unique_ptr<Rope> rope_;
  std::vector<std::unique_ptr<KvStore>> stores_;
  std::unique_ptr<Program> program_;
};

}  // namespace rekindle
