#include "device/cuda/program.h"

#include <algorithm>
#include <utility>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {
namespace {

void check_state(const Segment& segment, const StateStore& store) {
  const auto& [id, certain_rows, first_journal_row, snapshots] = segment.state;
  require(id >= 0 && id < store.counts.running, "a segment has no recurrent state");
  require(certain_rows >= 0 && first_journal_row >= 0 &&
              first_journal_row + segment.rows - certain_rows <= store.shape.journal_rows,
          "a row is outside the journal");
  for (const SegmentState::Snapshot& snapshot : snapshots)
    require(snapshot.id >= store.counts.running && snapshot.id < store.counts.total(),
            "a snapshot is outside the store");
}

}  // namespace

CudaProgram::CudaProgram(const Stream& stream, CudaProgram*& running, const BatchLimits& limits, const Card& card,
                         GraphCache* graphs, std::function<void()> operations)
    : stream_(stream),
      running_(running),
      limits_(limits),
      graphs_(graphs),
      operations_(std::move(operations)),
      table_(limits, card),
      page_limits_(limits.page_groups, std::numeric_limits<int>::max()) {
  reserve(queries_, query_bytes(limits));
  reserve(partials_, all_partial_bytes(limits, card.multiprocessors));
}

CudaProgram::~CudaProgram() {
  if (graphs_ != nullptr) graphs_->forget(*this);
}

StepShape CudaProgram::plan(const Batch& batch) {
  const StepShape exact = table_.plan(batch);
  batch_ = &batch;
  check_ids();
  return exact;
}

void CudaProgram::run(const Batch& batch) {
  if (batch.tokens.empty()) return;
  const StepShape exact = plan(batch);
  const std::optional<StepShape> padded = graphs_ != nullptr ? table_.graph_shape(exact) : std::nullopt;
  step_ = table_.send(stream_, batch, padded.value_or(exact));
  if (!padded || !graphs_->replay(*this, *padded, [this] { call(operations_); })) call(operations_);
}

void CudaProgram::run_once(const Batch& batch, const std::function<void()>& operations) {
  if (batch.tokens.empty()) return;
  step_ = table_.send(stream_, batch, plan(batch));
  call(operations);
}

void CudaProgram::call(const std::function<void()>& operations) {
  stream_.select();
  running_ = this;
  const std::unique_ptr<CudaProgram*, void (*)(CudaProgram**)> stop(&running_,
                                                                    [](CudaProgram** slot) { *slot = nullptr; });
  operations();
}

void CudaProgram::limit_tokens(int count) { tighten(token_limit_, count); }
void CudaProgram::limit_positions(int count) { tighten(position_limit_, count); }
void CudaProgram::limit_pages(int page_group, int count) { tighten(page_limits_.at(page_group), count); }

void CudaProgram::limit_states(const StateStore& store) {
  if (std::exchange(states_, &store) != &store) check_ids();
}

void CudaProgram::tighten(int& limit, int count) {
  if (count >= limit) return;
  limit = count;
  check_ids();
}

void CudaProgram::check_ids() const {
  for (const Token token : batch_->tokens) require(token >= 0 && token < token_limit_, "a token has no embedding");
  for (const Segment& segment : batch_->segments) {
    const int end = segment.position + segment.rows;
    require(end <= position_limit_, "a position has no rotation");
    for (const RopePosition& parts : segment.rope_positions)
      require(std::ranges::max(parts) < position_limit_, "a position has no rotation");
    if (states_ != nullptr) check_state(segment, *states_);
    for (size_t group = 0; group < page_limits_.size(); group++) {
      const auto [least, most] = std::ranges::minmax(segment.page_tables[group].first(pages_for(end)));
      require(least >= kNoPage && most < page_limits_[group], "a page is outside the store");
    }
  }
}

CudaProgram::AttentionScratch CudaProgram::attention_scratch(int heads, int head_size) const {
  require(heads <= limits_.heads && head_size <= limits_.head_size, "an attention is larger than the program's limits");
  return {queries_.as<uint16_t>(), partials_.as()};
}

}  // namespace rekindle::cuda
