// Sorts a model's layers into page groups and stores, and divides a byte budget among the groups.
#pragma once
#include <set>
#include <vector>

#include "device/resources.h"
#include "model/network.h"

namespace rekindle {

// What a layer keeps of each position, and for how long.
struct KvLayerSpec {
  int window;  // 0 for ever
  int kv_heads;
  int head_size;

  bool operator==(const KvLayerSpec&) const = default;
};

// Layers with one window form a group. Those among them with one shape share a store, and a group's page is its pages
// in all of its stores.
class KvPlan {
 public:
  struct Store {
    int group;
    KvShape shape;
  };
  struct Place {
    int store;
    int layer;  // within the store
  };

  // A step adds up to `step_rows` positions to a window before the oldest pages can go.
  // With the plan of a `draft`, each page of the full group has a twin in the draft's first group. If the draft has a
  // window, that is the last group here, and has no store.
  KvPlan(std::span<const KvLayerSpec> layers, int step_rows, KvType type = KvType::kF16, const KvPlan* draft = nullptr);
  // All layers are in the first group, unless `keeps_windows` puts those that slide in kDraftWindowGroup.
  static KvPlan of_draft(std::vector<KvLayerSpec> layers, int step_rows, KvType type, bool keeps_windows);

  [[nodiscard]] bool has_draft_window() const { return has_draft_window_; }
  [[nodiscard]] const std::vector<Store>& stores() const { return stores_; }
  [[nodiscard]] Place place(size_t layer) const { return places_[layer]; }
  [[nodiscard]] int group_count() const { return static_cast<int>(groups_.size()); }
  [[nodiscard]] size_t page_bytes(int group) const { return page_bytes_[group]; }
  // Of one page in every group.
  [[nodiscard]] size_t all_page_bytes() const;

  // What one sequence of this length needs.
  [[nodiscard]] size_t least_bytes(int context) const;
  // The longest context up to `wanted` that fits, or 0.
  [[nodiscard]] int longest_context(size_t budget, int wanted) const;
  [[nodiscard]] std::vector<PageGroup> divide(size_t budget, int context) const;

 private:
  // It makes a group for each of the `windows`, which has those of all layers.
  KvPlan(const std::set<int>& windows, std::span<const KvLayerSpec> layers, int step_rows, KvType type);
  [[nodiscard]] int least_pages(int group, int context) const;

  int step_rows_;
  bool has_draft_window_ = false;
  std::vector<Retention> groups_;
  std::vector<size_t> page_bytes_;
  std::vector<Store> stores_;
  std::vector<Place> places_;
};

}  // namespace rekindle
