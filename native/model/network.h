// All that the engine knows of a model, so that scheduling can be tested without one.
#pragma once
#include <span>
#include <stdexcept>
#include <vector>

#include "device/batch.h"
#include "device/sampling.h"
#include "model/retention.h"

namespace rekindle {

// Layers whose KV is kept by one rule, under one table of pages. The first group alone is full.
struct PageGroup {
  Retention retention;
  int pages;
};

// A DFlash draft's sliding layers are in this group of its own.
inline constexpr int kDraftWindowGroup = 1;

struct NetworkShape {
  BatchLimits limits;
  std::vector<PageGroup> groups;
  int vocabulary;
  StateCounts states{};            // none without recurrent layers
  bool has_rope_sections = false;  // so rows from the first image on need `Segment::rope_positions`
  bool whole_images = false;       // the rows of an image see each other, so they must be one segment
};

inline std::vector<Retention> retentions_of(const NetworkShape& shape) {
  std::vector<Retention> retentions;
  retentions.reserve(shape.groups.size());
  for (const PageGroup& group : shape.groups) retentions.push_back(group.retention);
  return retentions;
}

class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  [[nodiscard]] virtual const NetworkShape& shape() const = 0;
  // In the next batch, these whole rows are the first layer's input, in place of their tokens' embeddings.
  virtual void supply(int /*first_row*/, std::span<const float> /*values*/) {
    throw std::logic_error("this network reads only tokens");
  }
  virtual void forward(const Batch& batch) = 0;
  // After a `forward`, for each of its segments: these first rows of it stay, and the others never happened. Attention
  // needs no notice, since later rows overwrite their KV, but a state that is updated in place does. A pass whose rows
  // all count for nothing, such as a draft's, needs no commit.
  virtual void commit(const Segment& /*kept*/) {}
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

  // As those of a StateStore. Only a network whose shape has states gets these calls.
  virtual void clear_state(StateId /*id*/) {}
  virtual void copy_state(StateId /*from*/, StateId /*to*/) {}
  virtual std::span<std::byte> snapshot_bytes(StateId /*id*/) { return {}; }
};

}  // namespace rekindle
