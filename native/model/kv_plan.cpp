#include "model/kv_plan.h"

#include <algorithm>
#include <numeric>

namespace rekindle {
namespace {

// Bounds the bookkeeping for a tiny model on a large machine.
constexpr size_t kMaxPages = 1 << 20;
// No request waits for room in a draft's window group, so even the least budget serves a few requests and resume
// points.
constexpr int kLeastDraftWindows = 4;

std::set<int> windows_of(std::span<const KvLayerSpec> layers) {
  std::set<int> windows;
  for (const KvLayerSpec& layer : layers) windows.insert(layer.window);
  return windows;
}

}  // namespace

KvPlan::KvPlan(std::span<const KvLayerSpec> layers, int step_rows, KvType type, const KvPlan* draft)
    : KvPlan(windows_of(layers), layers, step_rows, type) {
  if (draft == nullptr) return;
  page_bytes_.front() += draft->page_bytes(0);
  has_draft_window_ = draft->group_count() > kDraftWindowGroup;
  if (!has_draft_window_) return;
  groups_.push_back(draft->groups_[kDraftWindowGroup]);
  page_bytes_.push_back(draft->page_bytes(kDraftWindowGroup));
}

KvPlan KvPlan::of_draft(std::vector<KvLayerSpec> layers, int step_rows, KvType type, bool keeps_windows) {
  const int window = keeps_windows ? *windows_of(layers).rbegin() : 0;
  for (KvLayerSpec& layer : layers) layer.window = layer.window > 0 ? window : 0;
  return {std::set{0, window}, layers, step_rows, type};
}

KvPlan::KvPlan(const std::set<int>& windows, std::span<const KvLayerSpec> layers, int step_rows, KvType type)
    : step_rows_(step_rows) {
  // The prefix tree hangs on the first group, which therefore keeps everything even if its layers have a window.
  for (const int window : windows) groups_.push_back(groups_.empty() ? Retention::full() : Retention::window(window));

  for (const KvLayerSpec& layer : layers) {
    const auto group = static_cast<int>(std::distance(windows.begin(), windows.find(layer.window)));
    const auto suits = [&](const Store& store) {
      return store.group == group && store.shape.kv_heads == layer.kv_heads && store.shape.head_size == layer.head_size;
    };
    const auto store = std::ranges::find_if(stores_, suits) - stores_.begin();
    if (store == std::ssize(stores_)) stores_.push_back({group, {0, layer.kv_heads, layer.head_size, type}});
    places_.push_back({static_cast<int>(store), stores_[store].shape.layers++});
  }
  page_bytes_.resize(groups_.size());
  for (const Store& store : stores_) page_bytes_[store.group] += store.shape.page_bytes();
}

size_t KvPlan::all_page_bytes() const { return std::reduce(page_bytes_.begin(), page_bytes_.end()); }

// One more than it holds, for copying a partly filled page.
int KvPlan::least_pages(int group, int context) const {
  const int windows = has_draft_window_ && group + 1 == group_count() ? kLeastDraftWindows : 1;
  return std::min(windows * groups_[group].held_pages(context, step_rows_), pages_for(context)) + 1;
}

size_t KvPlan::least_bytes(int context) const {
  size_t bytes = 0;
  for (int group = 0; group < group_count(); group++) bytes += page_bytes(group) * least_pages(group, context);
  return bytes;
}

int KvPlan::longest_context(size_t budget, int wanted) const {
  int low = 0, high = wanted;
  while (low < high) {
    const int middle = (low + high + 1) / 2;
    if (least_bytes(middle) <= budget) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

std::vector<PageGroup> KvPlan::divide(size_t budget, int context) const {
  size_t spare = budget - least_bytes(context);
  // Windows get at most half of what is spare, and never more pages than the full group.
  const size_t window_bytes = all_page_bytes() - page_bytes(0);
  const size_t window_extra = window_bytes == 0 ? 0 : std::min(spare / 2 / window_bytes, spare / all_page_bytes());
  spare -= window_extra * window_bytes;
  std::vector<PageGroup> groups;
  for (int group = 0; group < group_count(); group++) {
    const size_t extra = groups_[group].is_full() ? spare / page_bytes(group) : window_extra;
    groups.push_back({groups_[group], least_pages(group, context) + static_cast<int>(std::min(extra, kMaxPages))});
  }
  return groups;
}

}  // namespace rekindle
