// What the attention blocks of a network need once its context is known: pages and ropes.
#pragma once
#include <deque>
#include <limits>

#include "device/device.h"
#include "model/kv_plan.h"
#include "model/parts/later.h"
#include "model/parts/mirror.h"
#include "model/placement.h"
#include "model/spec/field.h"

namespace rekindle {

class KvLayers {
 public:
  void begin(int network_layer) { network_layer_ = network_layer; }
  // Returns the index for `at`.
  int add(const KvLayerSpec& layer, int heads);
  // For an attention that reads what the one with this index keeps.
  int share(const Field& index, const KvLayerSpec& layer, int heads);
  // Before the blocks. They can then share the lender's layers, and their rows stand in for the position behind their
  // own. So a window of theirs is one shorter than the lender's.
  void borrow(const KvLayers& lender) { lender_ = &lender, layers_ = lender.layers_, owners_ = lender.owners_; }
  [[nodiscard]] bool is_borrowed() const { return lender_ != nullptr; }
  // Equal specs share one rope.
  Later<Rope> rope(const RopeSpec& spec);

  [[nodiscard]] const std::vector<KvLayerSpec>& layers() const { return layers_; }
  [[nodiscard]] bool has_rope_sections() const;
  // With room for the largest attention.
  [[nodiscard]] BatchLimits with_heads(BatchLimits limits) const;
  [[nodiscard]] size_t rope_bytes(const DeviceProfile& device, int context) const;
  // The first layer whose KV another one reads, which must be on the same card. With borrowed KV it is the lender's.
  [[nodiscard]] int first_shared_layer() const { return first_shared_layer_; }
  // What a stage has of one page of each group.
  [[nodiscard]] std::vector<size_t> page_bytes_in(const Stage& stage, const KvPlan& plan) const;

  // The plan is for `layers`, whose windows it may have changed.
  void attach(std::span<Device* const> cards, const Placement& placement, const KvPlan& plan,
              std::span<const PageGroup> groups);
  void make_ropes(Device& device, int context, Mirror* mirror);
  [[nodiscard]] KvLayer at(int index) const;

  // As those of a Network.
  void copy_page(int group, PageId from, PageId to);
  [[nodiscard]] size_t page_bytes(int group) const;
  void read_page(int group, PageId page, std::byte* out) const;
  void write_page(int group, PageId page, const std::byte* bytes);

 private:
  std::vector<KvLayerSpec> layers_;
  std::vector<int> owners_;  // the network's layer for each of them
  int network_layer_ = 0;
  int first_shared_layer_ = std::numeric_limits<int>::max();
  const KvLayers* lender_ = nullptr;
  int most_heads_ = 0;
  std::deque<std::pair<RopeSpec, std::unique_ptr<Rope>>> ropes_;
  std::vector<std::vector<std::unique_ptr<KvStore>>> groups_;
  std::vector<KvLayer> places_;
};

}  // namespace rekindle
