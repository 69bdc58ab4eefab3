#include "model/kv_plan.h"

#include <algorithm>

namespace rekindle {

// Bounds the bookkeeping for a tiny model on a large machine.
constexpr size_t kMaxPages = 1 << 20;

KvPlan::KvPlan(const ModelSpec& spec, int step_rows, KvType type, size_t draft_page_bytes)
    : step_rows_(step_rows), draft_page_bytes_(draft_page_bytes) {
  for (const LayerSpec& layer : spec.layers) {
    if (std::find(windows_.begin(), windows_.end(), layer.window) == windows_.end()) windows_.push_back(layer.window);
  }
  std::sort(windows_.begin(), windows_.end());
  shapes_.assign(windows_.size(), {0, spec.kv_heads, spec.head_size, type});
  for (const LayerSpec& layer : spec.layers) {
    const auto group = std::find(windows_.begin(), windows_.end(), layer.window) - windows_.begin();
    places_.push_back({static_cast<int>(group), shapes_[group].layers++});
  }
  // The prefix tree hangs on group 0, which therefore keeps everything even if its layers have a window.
  windows_[0] = 0;
}

int KvPlan::least_pages(size_t group, int context) const {
  const int held = windows_[group] == 0 ? context : std::min(context, windows_[group] + step_rows_ + kPageTokens);
  // One more for copying a partly filled page.
  return pages_for(held) + 1;
}

size_t KvPlan::least_bytes(int context) const {
  size_t bytes = 0;
  for (size_t group = 0; group < shapes_.size(); group++) bytes += page_bytes(group) * least_pages(group, context);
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
  size_t spare = budget - least_bytes(context), all_groups = 0;
  for (size_t group = 0; group < shapes_.size(); group++) all_groups += page_bytes(group);
  // Windows get at most half of what is spare, and never more pages than group 0.
  const size_t window_bytes = all_groups - page_bytes(0);
  const size_t window_extra = window_bytes == 0 ? 0 : std::min(spare / 2 / window_bytes, spare / all_groups);
  spare -= window_extra * window_bytes;
  std::vector<PageGroup> groups;
  for (size_t group = 0; group < shapes_.size(); group++) {
    const size_t extra = group == 0 ? spare / page_bytes(0) : window_extra;
    groups.push_back({windows_[group], least_pages(group, context) + static_cast<int>(std::min(extra, kMaxPages))});
  }
  return groups;
}

}  // namespace rekindle
