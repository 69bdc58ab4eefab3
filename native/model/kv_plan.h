// Divides a byte budget among a model's page groups.
#pragma once
#include <vector>

#include "model/model_spec.h"
#include "model/network.h"

namespace rekindle {

class KvPlan {
 public:
  struct Place {
    int group;
    int layer;  // within the group
  };

  // A step adds up to `step_rows` positions to a window before the oldest pages can go.
  // Each page of group 0 has a twin of `draft_page_bytes` in the draft's store.
  KvPlan(const ModelSpec& spec, int step_rows, KvType type = KvType::kF16, size_t draft_page_bytes = 0);

  [[nodiscard]] const std::vector<KvShape>& shapes() const { return shapes_; }
  [[nodiscard]] size_t page_bytes(size_t group) const {
    return shapes_[group].page_bytes() + (group == 0 ? draft_page_bytes_ : 0);
  }
  [[nodiscard]] Place place(size_t layer) const { return places_[layer]; }

  // What one sequence of this length needs.
  [[nodiscard]] size_t least_bytes(int context) const;
  // The longest context up to `wanted` that fits, or 0.
  [[nodiscard]] int longest_context(size_t budget, int wanted) const;
  [[nodiscard]] std::vector<PageGroup> divide(size_t budget, int context) const;

 private:
  [[nodiscard]] int least_pages(size_t group, int context) const;

  int step_rows_;
  size_t draft_page_bytes_;
  std::vector<int> windows_;
  std::vector<KvShape> shapes_;
  std::vector<Place> places_;
};

}  // namespace rekindle
