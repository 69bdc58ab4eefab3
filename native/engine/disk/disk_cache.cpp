#include "engine/disk/disk_cache.h"

#include <filesystem>

namespace rekindle {
namespace {

// One short step of the model itself, which takes about as long as a decoded token.
Digest probe_arithmetic(Network& network, const std::string& recipe) {
  const NetworkShape& shape = network.shape();
  const int rows = std::min({3, shape.limits.rows, shape.limits.context});
  const std::array<PageId, 1> table{0};
  Batch batch{{}, {{0, rows, 0, std::vector<std::span<const PageId>>(shape.groups.size(), table)}}, {rows - 1}};
  for (int row = 1; row <= rows; row++) batch.tokens.push_back(shape.vocabulary / (rows + 1) * row);
  if (shape.states.running > 0) network.clear_state(0), batch.segments[0].state = {0, rows};
  network.forward(batch);
  const std::vector<float> logits = network.logits(0);
  return digest_of(std::to_string(kArithmeticVersion) + " " + recipe + " " +
                   std::to_string(checksum(std::as_bytes(std::span(logits)))));
}

DiskLayout layout_of(const KvCache& cache, Network& network, const DiskOptions& options) {
  DiskLayout layout{(std::filesystem::path(options.folder) / "").parent_path()};
  std::string model = options.identity;
  layout.retentions = retentions_of(network.shape());
  for (const Retention& retention : layout.retentions) {
    layout.page_bytes.push_back(cache.page_bytes(static_cast<int>(layout.page_bytes.size())));
    model.append(" ")
        .append(std::to_string(retention.id()))
        .append(":")
        .append(std::to_string(layout.page_bytes.back()));
  }
  layout.window_twin_bytes = cache.window_twin_bytes();
  // Pages of one size may be laid out with a window twin or without.
  if (layout.window_twin_bytes > 0) model.append(" twin:").append(std::to_string(layout.window_twin_bytes));
  if (const size_t bytes = cache.snapshots().bytes(); bytes > 0) layout.page_bytes.push_back(bytes);
  layout.fingerprint = {digest_of(model), probe_arithmetic(network, options.recipe)};
  return layout;
}

size_t context_bytes(const DiskLayout& layout, int context) {
  size_t bytes = 0;
  for (size_t group = 0; group < layout.retentions.size(); group++)
    bytes += DiskSpace::cost_of(PageFile::size_for(layout.page_bytes[group])) *
             layout.retentions[group].held_pages(context, 0);
  // A conversation has its milestones, its system prompt and its two ends.
  return bytes + (layout.has_snapshots() ? layout.page_bytes.back() * (context / kMilestoneTokens + 3) : 0);
}

}  // namespace

DiskCache::DiskCache(KvCache& cache, Network& network, const DiskOptions& options)
    : folder(layout_of(cache, network, options)),
      writer(folder, {options.bytes, context_bytes(folder.layout, network.shape().limits.context)}),
      reader(folder),
      snapshot_saver(cache.snapshots(), writer, folder.layout.snapshot_group(), options.snapshot_allowance),
      saver(cache, writer, snapshot_saver),
      restorer(cache, reader, writer, snapshot_saver) {}

DiskStats DiskCache::stats() const {
  // First, so that the other figures are final if it is false.
  const bool saving = saver.has_work();
  return {writer.space().used(),        writer.space().budget(),           writer.saved(), restorer.restored(),
          folder.set_aside_files,       writer.failed() + saver.skipped(), saving,         writer.saved_snapshots(),
          restorer.restored_snapshots()};
}

}  // namespace rekindle
