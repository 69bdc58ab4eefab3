#include "model/parts/kv_layers.h"

#include <algorithm>

namespace rekindle {

int KvLayers::add(const KvLayerSpec& layer, int heads) {
  most_heads_ = std::max(most_heads_, heads);
  layers_.push_back(layer), owners_.push_back(network_layer_);
  return static_cast<int>(layers_.size()) - 1;
}

int KvLayers::share(const Field& index, const KvLayerSpec& layer, int heads) {
  const int owner = index.integer(0, static_cast<int>(layers_.size()) - 1);
  const int window = layer.window + (is_borrowed() && layer.window > 0 ? 1 : 0);
  index.require(layers_[owner] == KvLayerSpec{window, layer.kv_heads, layer.head_size},
                "an attention with the same window, KV heads and head size");
  most_heads_ = std::max(most_heads_, heads);
  first_shared_layer_ = std::min(first_shared_layer_, owners_[owner]);
  return owner;
}

Later<Rope> KvLayers::rope(const RopeSpec& spec) {
  const auto found = std::ranges::find_if(ropes_, [&](const auto& known) { return known.first == spec; });
  return Later(found != ropes_.end() ? found->second : ropes_.emplace_back(spec, nullptr).second);
}

bool KvLayers::has_rope_sections() const {
  return std::ranges::any_of(ropes_, [](const auto& rope) { return rope.first.sections != RopeSections{}; });
}

BatchLimits KvLayers::with_heads(BatchLimits limits) const {
  limits.heads = most_heads_, limits.head_size = std::ranges::max(layers_, {}, &KvLayerSpec::head_size).head_size;
  return limits;
}

size_t KvLayers::rope_bytes(const DeviceProfile& device, int context) const {
  size_t bytes = 0;
  for (const auto& [spec, rope] : ropes_) bytes += device.rope_bytes(spec, context);
  return bytes;
}

std::vector<size_t> KvLayers::page_bytes_in(const Stage& stage, const KvPlan& plan) const {
  std::vector<size_t> bytes(plan.group_count());
  for (size_t index = 0; index < layers_.size(); index++) {
    const auto& [group, shape] = plan.stores()[plan.place(index).store];
    if (owners_[index] >= stage.first_layer && owners_[index] < stage.end_layer)
      bytes[group] += shape.page_bytes() / shape.layers;
  }
  return bytes;
}

// Each store of the plan is cut where the card changes. Its pieces stay in order, so a page has the same bytes on disk
// however it is split.
void KvLayers::attach(std::span<Device* const> cards, const Placement& placement, const KvPlan& plan,
                      std::span<const PageGroup> groups) {
  groups_.resize(groups.size());
  if (is_borrowed()) return;
  std::vector<std::pair<KvStore*, int>> homes(layers_.size());
  for (int store = 0; store < std::ssize(plan.stores()); store++) {
    for (const Stage& stage : placement.stages()) {
      std::vector<size_t> members;
      for (size_t index = 0; index < layers_.size(); index++) {
        if (plan.place(index).store == store && placement.card_of(owners_[index]) == stage.card)
          members.push_back(index);
      }
      if (members.empty()) continue;
      auto [group, shape] = plan.stores()[store];
      shape.layers = static_cast<int>(members.size());
      KvStore* piece = groups_[group].emplace_back(cards[stage.card]->make_kv_store(shape, groups[group].pages)).get();
      for (int layer = 0; layer < shape.layers; layer++) homes[members[layer]] = {piece, layer};
    }
  }
  for (size_t index = 0; index < layers_.size(); index++)
    places_.push_back({*homes[index].first, plan.stores()[plan.place(index).store].group, homes[index].second});
}

void KvLayers::make_ropes(Device& device, int context, Mirror* mirror) {
  for (auto& [spec, rope] : ropes_) provide(rope, device.make_rope(spec, context), mirror);
}

KvLayer KvLayers::at(int index) const { return (is_borrowed() ? lender_->places_ : places_)[index]; }

void KvLayers::copy_page(int group, PageId from, PageId to) {
  for (const auto& store : groups_[group]) store->copy_page(from, to);
}

size_t KvLayers::page_bytes(int group) const {
  size_t bytes = 0;
  for (const auto& store : groups_[group]) bytes += store->page_bytes();
  return bytes;
}

void KvLayers::read_page(int group, PageId page, std::byte* out) const {
  for (const auto& store : groups_[group]) store->read_page(page, out), out += store->page_bytes();
}

void KvLayers::write_page(int group, PageId page, const std::byte* bytes) {
  for (const auto& store : groups_[group]) store->write_page(page, bytes), bytes += store->page_bytes();
}

}  // namespace rekindle
