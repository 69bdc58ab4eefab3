// A DFlash draft: a few layers that guess a whole block from the target's residual stream.
#pragma once
#include "model/decoder.h"
#include "model/draft_spec.h"

namespace rekindle {

class Dflash final : public BlockNetwork {
 public:
  // Taps the target, which must not have its KV yet.
  Dflash(Device& device, const DraftSpec& spec, Decoder& target);
  void attach_kv(const KvPlan& plan, int pages, int context);

  [[nodiscard]] const NetworkShape& shape() const override { return layers_.shape(); }
  void forward(const Batch& batch) override;
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override { return layers_.sample(requests); }
  std::vector<float> logits(int row) override { return layers_.logits(row); }
  void copy_page(int group, PageId from, PageId to) override;
  [[nodiscard]] size_t page_bytes(int group) const override { return layers_.page_bytes(group); }
  void read_page(int group, PageId page, std::byte* out) override;
  void write_page(int group, PageId page, const std::byte* bytes) override { layers_.write_page(group, page, bytes); }

  void keep_features(const Segment& segment) override;
  void abandon_page(PageId page) override;

 private:
  // Rows of the backlog, and the pages that they go to.
  struct Run {
    int position;
    int rows;
    std::vector<PageId> pages;
  };

  void store_backlog();
  void context_operations();

  Device& device_;
  Decoder layers_;
  float epsilon_;
  Projection context_weights_;
  const Floats* context_gain_;
  const Floats& features_;
  std::unique_ptr<Floats> unit_gain_, backlog_, context_;
  std::unique_ptr<Operand> scaled_;
  std::unique_ptr<Program> context_program_;
  std::vector<Run> runs_;
  int backlog_rows_ = 0;
};

}  // namespace rekindle
