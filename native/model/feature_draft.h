// A draft whose KV is made from the target's activations. These exist only during the target's step, so they wait in a
// backlog until enough rows can share one reading of the draft's weights.
#pragma once
#include "model/decoder.h"

namespace rekindle {

class FeatureDraft : public Network {
 public:
  // After the layers have their KV.
  virtual void attach(Device& device) = 0;

  [[nodiscard]] const NetworkShape& shape() const override { return layers_->shape(); }
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override { return layers_->sample(requests); }
  std::vector<float> logits(int row) override { return layers_->logits(row); }
  void copy_page(int group, PageId from, PageId to) override;
  [[nodiscard]] size_t page_bytes(int group) const override { return layers_->page_bytes(group); }
  void read_page(int group, PageId page, std::byte* out) override;
  void write_page(int group, PageId page, const std::byte* bytes) override { layers_->write_page(group, page, bytes); }

  // Must be called before a page goes to a new owner.
  void abandon_page(int group, PageId page);

 protected:
  explicit FeatureDraft(std::unique_ptr<Decoder> layers) : layers_(std::move(layers)) {}

  // Adds rows to the backlog, and returns the row at which the caller must put their features. The segment's first
  // tables are those of this network's groups.
  int add_to_backlog(const Segment& segment, std::span<const Token> tokens);
  void store_long_backlog();
  void store_backlog();
  // Computes the KV of the backlog's rows.
  virtual void store(const Batch& backlog) = 0;

  const std::unique_ptr<Decoder> layers_;

 private:
  struct Pages {
    size_t segment;
    int group;
    std::vector<PageId> ids;  // that the segment's rows go to
  };

  Batch backlog_;
  std::vector<Pages> pages_;
};

}  // namespace rekindle
