// A DFlash draft: a few layers that draft a whole block of tokens from the target's residual stream.
#pragma once
#include "model/decoder.h"

namespace rekindle {

struct DflashSettings {
  Token mask_token;
  int block_length;  // the sequence's last token, then masks
  int draft_tokens;  // the most that are checked
  bool argmax;
};

class Dflash final : public Network {
 public:
  // `layers` has borrowed the target's embedding and head. Neither of the two may have been loaded.
  Dflash(const Field& spec, std::unique_ptr<Decoder> layers, Decoder& target);
  // After the layers have their KV.
  void attach(Device& device);

  [[nodiscard]] const NetworkShape& shape() const override { return layers_->shape(); }
  void forward(const Batch& batch) override;
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override { return layers_->sample(requests); }
  std::vector<float> logits(int row) override { return layers_->logits(row); }
  void copy_page(int group, PageId from, PageId to) override;
  [[nodiscard]] size_t page_bytes(int group) const override { return layers_->page_bytes(group); }
  void read_page(int group, PageId page, std::byte* out) override;
  void write_page(int group, PageId page, const std::byte* bytes) override { layers_->write_page(group, page, bytes); }

  // These rows of the target's last batch become context, in the pages of the segment's first table.
  void keep_features(const Segment& segment);
  // Must be called before a page goes to a new owner.
  void abandon_page(PageId page);

  const DflashSettings settings;

 private:
  // Rows of the backlog, and the pages that they go to.
  struct Run {
    int position;
    int rows;
    std::vector<PageId> pages;
  };

  void store_backlog();
  void store_context(Device& device) const;

  std::unique_ptr<Decoder> layers_;
  Later<Floats> features_, backlog_, context_;
  Input* scaled_;
  Norm feature_norm_, context_norm_;
  Linear projection_;
  std::unique_ptr<Program> context_program_;
  std::vector<Run> runs_;
  int backlog_rows_ = 0;
};

}  // namespace rekindle
