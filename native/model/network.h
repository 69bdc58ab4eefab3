// All that the engine knows of a model, so that scheduling can be tested without one.
#pragma once
#include <span>
#include <stdexcept>
#include <vector>

#include "device/batch.h"
#include "device/sampling.h"

namespace rekindle {

// Layers whose KV is kept by one rule. Group 0 keeps every position.
struct PageGroup {
  int window;  // 0 for all positions
  int pages;
};

struct NetworkShape {
  BatchLimits limits;
  std::vector<PageGroup> groups;
  int vocabulary;
};

class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  [[nodiscard]] virtual const NetworkShape& shape() const = 0;
  // In the next batch, these whole rows are the first layer's input, in place of their tokens' embeddings.
  // None of them may be scored.
  virtual void supply(int /*first_row*/, std::span<const float> /*values*/) {
    throw std::logic_error("this network reads only tokens");
  }
  virtual void forward(const Batch& batch) = 0;
  // Request i and row i are those of the batch's scored row i.
  virtual std::vector<Sample> sample(std::span<const SampleRequest> requests) = 0;
  virtual std::vector<float> logits(int row) = 0;
  virtual void copy_page(int group, PageId from, PageId to) = 0;
  [[nodiscard]] virtual size_t page_bytes(int group) const = 0;
  // It takes the page as it is now, but may write `out` as late as `finish_page_reads`.
  virtual void read_page(int group, PageId page, std::byte* out) = 0;
  // Those of a draft on the same device end too.
  virtual void finish_page_reads() {}
  virtual void write_page(int group, PageId page, const std::byte* bytes) = 0;
};

// A draft whose KV is made from the target's residual stream. The rows of a segment all see each other.
class BlockNetwork : public Network {
 public:
  // These rows of the target's last batch become context, in the pages of the segment's first table.
  virtual void keep_features(const Segment& segment) = 0;
  // Must be called before a page goes to a new owner.
  virtual void abandon_page(PageId page) = 0;
};

}  // namespace rekindle
