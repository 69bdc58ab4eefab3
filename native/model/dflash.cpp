#include "model/dflash.h"

#include <algorithm>

namespace rekindle {

// While nobody drafts, features wait until this many can share one reading of the weights.
constexpr int kBacklogRows = 32;

Dflash::Dflash(Device& device, const DraftSpec& spec, Decoder& target)
    : device_(device),
      layers_(device, spec.network, target.shape().limits, &target),
      epsilon_(spec.network.norm_epsilon),
      context_weights_{layers_.load_matrix(spec.dflash->context), nullptr},
      context_gain_(layers_.load_vector(spec.dflash->context_norm)),
      features_(target.tap(spec.dflash->taps)),
      unit_gain_(device.make_floats(1, features_.width)),
      backlog_(device.make_floats(features_.rows, features_.width)),
      context_(device.make_floats(features_.rows, spec.network.width())),
      scaled_(device.make_operand(features_.rows, features_.width, {&context_weights_.matrix->type, 1})) {
  unit_gain_->write(0, std::vector(features_.width, 1.F));
}

void Dflash::attach_kv(const KvPlan& plan, int pages, int context) {
  layers_.attach_kv(plan, {{0, pages}}, context);
  BatchLimits only_stores = shape().limits;
  only_stores.heads = 0;
  context_program_ = device_.make_program(only_stores, [this] { context_operations(); });
}

void Dflash::context_operations() {
  // The norm behind the product undoes this one, which keeps a stream's huge values within 16 bits.
  device_.norm({*backlog_, nullptr, *unit_gain_, epsilon_, *scaled_});
  device_.matmul({{&context_weights_, 1}, *scaled_, *context_});
  layers_.store_context(*context_, *context_gain_);
}

void Dflash::keep_features(const Segment& segment) {
  if (segment.rows == 0) return;
  if (backlog_rows_ + segment.rows > backlog_->rows) store_backlog();
  backlog_->copy_rows(backlog_rows_, features_, segment.first_row, segment.rows);
  const auto table = segment.page_tables[0].begin();
  runs_.push_back({segment.position,
                   segment.rows,
                   {table + segment.position / kPageTokens, table + pages_for(segment.position + segment.rows)}});
  backlog_rows_ += segment.rows;
  if (backlog_rows_ >= kBacklogRows) store_backlog();
}

void Dflash::store_backlog() {
  if (runs_.empty()) return;
  Batch batch;
  for (Run& run : runs_) {
    run.pages.insert(run.pages.begin(), run.position / kPageTokens, kNoPage);
    batch.segments.push_back({static_cast<int>(batch.tokens.size()), run.rows, run.position, {run.pages}});
    batch.tokens.resize(batch.tokens.size() + run.rows);
  }
  context_program_->run(batch);
  runs_.clear();
  backlog_rows_ = 0;
}

// Or its next owner's rows would meet the old ones in one batch.
void Dflash::abandon_page(PageId page) {
  if (std::ranges::any_of(runs_, [&](const Run& run) { return std::ranges::count(run.pages, page) > 0; }))
    store_backlog();
}

// A block's keys and values lie in the slots past the context, which later features overwrite.
void Dflash::forward(const Batch& batch) {
  store_backlog();
  layers_.forward(batch);
}

void Dflash::copy_page(int group, PageId from, PageId to) {
  store_backlog();
  layers_.copy_page(group, from, to);
}

void Dflash::read_page(int group, PageId page, std::byte* out) {
  abandon_page(page);
  layers_.read_page(group, page, out);
}

}  // namespace rekindle
