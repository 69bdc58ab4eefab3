// An embedding, a list of layers and a head. models/spec.ts explains the fields of its spec.
#pragma once
#include <map>

#include "model/layer.h"
#include "model/network.h"

namespace rekindle {

// It is built in three steps: from its spec with no device, then `load`, and then `attach` with the memory that the
// weights have left.
class Decoder final : public Network {
 public:
  // With a `lender` it uses that one's embedding, and its head unless the spec has one. With a `kv_lender` its layers
  // share that one's KV.
  explicit Decoder(const Field& spec, const Decoder* lender = nullptr, const Decoder* kv_lender = nullptr);

  [[nodiscard]] Parts& parts() { return parts_; }
  [[nodiscard]] const Parts& parts() const { return parts_; }
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  [[nodiscard]] int trained_context() const { return trained_context_; }
  [[nodiscard]] const Norm& final_norm() const { return final_norm_; }
  [[nodiscard]] int head_rows() const { return head_rows_; }
  // These three come before `attach`, and their functions make the same calls for any batch.
  // Every pass calls `reader` after that layer.
  void read_after(int layer, std::function<void(ResidualStream&)> reader) {
    readers_.emplace(layer, std::move(reader));
  }
  // A pass with scored rows calls `reader` after the last layer. `row_before_head` says where they then lie.
  void read_before_head(std::function<void(ResidualStream&)> reader) { head_reader_ = std::move(reader); }
  // Every pass lets `editor` change the first layer's input.
  void edit_input(std::function<void(Floats&)> editor) { input_editor_ = std::move(editor); }
  // Before `load`. Every pass puts one more projection of the head's input into these floats, for its scored rows.
  Later<Floats> beside_head(const Field& linear, int outputs);

  // Of a row of the last batch. Nothing if it was not scored.
  [[nodiscard]] std::optional<int> row_before_head(int row) const;
  [[nodiscard]] const Floats& logit_rows() const { return *logits_; }
  // Within any program: the first layer's input for the tokens of its batch.
  void embed(Floats& output) const { embed(*device_, output); }

  [[nodiscard]] bool has_tied_head() const { return has_tied_head_; }
  // The last layer at which a card's run may begin; 0 if the network must stay on one.
  [[nodiscard]] int last_cut() const;

  void load(std::span<Device* const> cards, const Placement& placement, const BatchLimits& limits);
  void attach(const KvPlan& plan, std::vector<PageGroup> groups, int context, StateCounts states = {});

  [[nodiscard]] const NetworkShape& shape() const override { return shape_; }
  void supply(int first_row, std::span<const float> values) override { supplied_.emplace_back(first_row, values); }
  void forward(const Batch& batch) override;
  void commit(const Segment& kept) override;
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override {
    return device_->sample(*logits_, requests);
  }
  std::vector<float> logits(int row) override;
  void copy_page(int group, PageId from, PageId to) override { parts_.kv.copy_page(group, from, to); }
  [[nodiscard]] size_t page_bytes(int group) const override { return parts_.kv.page_bytes(group); }
  void read_page(int group, PageId page, std::byte* out) override { parts_.kv.read_page(group, page, out); }
  void finish_page_reads() override;
  void write_page(int group, PageId page, const std::byte* bytes) override { parts_.kv.write_page(group, page, bytes); }
  void clear_state(StateId id) override { parts_.states.clear(id); }
  void copy_state(StateId from, StateId to) override { parts_.states.copy(from, to); }
  std::span<std::byte> snapshot_bytes(StateId id) override { return parts_.states.snapshot_bytes(id); }

 private:
  // A card runs its stage as a program of its own.
  struct CardRun {
    Stage stage;
    Device* device;
    Mirror mirror{};
    std::unique_ptr<Program> program{};
  };

  [[nodiscard]] Mirror* mirror_of(CardRun& run) const { return run.device == device_ ? nullptr : &run.mirror; }
  void embed(Device& device, Floats& output) const;
  // Rows that need no logits go through the layers before this one, and only leave their KV in it.
  [[nodiscard]] int last_needed_layer() const;
  [[nodiscard]] bool runs_scored_rows_apart(const Batch& batch) const;
  void look_up_layer_inputs(std::vector<Token> tokens) const;
  void prepare_input();
  void run_stage(const CardRun& run, bool wants_logits);
  void run_layers(const CardRun& run, int first, bool wants_logits);
  void finish_scored_rows(const Batch& batch);

  Parts parts_;
  NetworkShape shape_;
  const int head_rows_, trained_context_;
  const float embedding_scale_, logit_scale_, logit_cap_;
  const bool has_tied_head_;
  Embedding embedding_;
  Later<Matrix> head_;
  WeightType head_type_;
  Norm embedding_norm_, final_norm_;
  std::vector<Layer> layers_;
  std::multimap<int, std::function<void(ResidualStream&)>> readers_;
  std::function<void(ResidualStream&)> head_reader_;
  std::function<void(Floats&)> input_editor_;
  std::vector<std::pair<Linear, Later<Floats>>> beside_head_;
  const Later<Floats> residual_, delta_, logits_;
  Input& last_;

  std::vector<Device*> cards_;
  Placement placement_;
  Device* device_ = nullptr;          // the main card
  std::unique_ptr<Floats> crossing_;  // the residual stream on its way from one card to the next
  std::vector<std::pair<int, std::span<const float>>> supplied_;
  std::vector<int> scored_rows_;  // of the last batch
  bool scored_apart_ = false;
  std::vector<CardRun> runs_;  // in order, so the main card is the last
};

}  // namespace rekindle
