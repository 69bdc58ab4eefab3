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
  void supply(int first_row, std::span<const float> values) override { supplied_.emplace_back(first_row, values); }
  void forward(const Batch& batch) override;
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override {
    return device_.sample(*logits_, requests);
  }
  std::vector<float> logits(int row) override;
  void copy_page(int group, PageId from, PageId to) override { stores_[group]->copy_page(from, to); }
  [[nodiscard]] size_t page_bytes(int group) const override { return stores_[group]->page_bytes(); }
  void read_page(int group, PageId page, std::byte* out) override { stores_[group]->read_page(page, out); }
  void finish_page_reads() override { device_.finish_page_reads(); }
  void write_page(int group, PageId page, const std::byte* bytes) override { stores_[group]->write_page(page, bytes); }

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
    bool rotates;
    const Floats *attention_gain, *query_gain, *key_gain, *sinks, *attention_post_gain, *ffn_gain, *ffn_post_gain;
    std::vector<Projection> qkv, output, router, gate_up, down;  // the gate of attention is the last of `qkv`
    KvPlan::Place kv;
  };

  Projection load_linear(const LinearSpec& linear);
  Layer load_layer(const LayerSpec& spec);
  [[nodiscard]] std::vector<WeightType> types_of(
      std::initializer_list<std::vector<Projection> Layer::*> products) const;
  void operations();
  // With a gain, the delta is normed first.
  void norm(const Floats* post_gain, const NormOp& op);
  void attention(const Layer& layer, Floats& qkv, int heads);
  void store_kv(const Layer& layer);
  void feed_forward(const Layer& layer);

  Device& device_;
  NetworkShape shape_;
  int heads_;
  bool only_kv_wanted_ = false;  // of the batch in hand
  bool whole_segments_;
  bool gates_attention_;
  float epsilon_, post_epsilon_, logit_scale_, logit_cap_;
  RopeSpec rope_spec_;

  std::vector<std::unique_ptr<Resource>> weights_;
  const Matrix* embedding_;
  std::vector<Layer> layers_;
  const Floats* final_gain_;
  Projection head_;

  std::unique_ptr<Floats> residual_, delta_, qkv_, gate_up_, logits_;
  std::unique_ptr<Operand> normed_, attended_, gated_, last_;
  std::unique_ptr<Floats> embedding_gain_, scores_;
  std::unique_ptr<ExpertSpace> expert_space_;
  std::vector<std::pair<int, std::span<const float>>> supplied_;
  std::vector<int> taps_;
  std::unique_ptr<Floats> features_, context_kv_;
  std::unique_ptr<Rope> rope_;
  std::vector<std::unique_ptr<KvStore>> stores_;
  std::unique_ptr<Program> program_;
};

}  // namespace rekindle
