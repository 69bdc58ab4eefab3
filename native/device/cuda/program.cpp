#include "device/cuda/program.h"

#include <algorithm>
#include <bit>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/resources.h"

namespace rekindle::cuda {
namespace {

// A larger step takes longer than its launches do.
constexpr int kMaxGraphRows = 64;
constexpr size_t kMaxGraphs = 48;

// Powers of two, then the multiples of 16 that products come in.
int round_rows(int rows) {
  return rows <= 16 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows))) : ceil_div(rows, 16) * 16;
}

// Four sizes to each doubling, since every spare part is a block that starts only to leave.
int round_parts(int parts) {
  const int step = std::max(static_cast<int>(std::bit_floor(static_cast<unsigned>(parts))) / 4, 4);
  return ceil_div(parts, step) * step;
}

}  // namespace

CudaProgram::CudaProgram(const Stream& stream, CudaProgram*& running, const BatchLimits& limits, bool graphs,
                         std::function<void()> operations)
    : stream_(stream),
      running_(running),
      limits_(limits),
      uses_graphs_(graphs),
      operations_(std::move(operations)),
      table_(limits),
      page_limits_(limits.page_groups, std::numeric_limits<int>::max()) {}

void CudaProgram::run(const Batch& batch) {
  if (batch.tokens.empty()) return;
  const StepShape exact = table_.plan(batch);
  batch_ = &batch;
  check_ids();
  if (suits_graph(exact)) {
    const StepShape shape = rounded_up(exact);
    step_ = table_.send(stream_, batch, shape);
    stream_.replay(graph_for(shape));
  } else {
    step_ = table_.send(stream_, batch, exact);
    call_operations();
  }
  runs_++;
}

// Decoding, with or without drafts, scores every row. The first run is never captured, because it allocates.
bool CudaProgram::suits_graph(const StepShape& shape) const {
  return uses_graphs_ && runs_ > 0 && shape.rows <= kMaxGraphRows && shape.scored_rows == shape.rows &&
         shape.long_segments.count == 0;
}

StepShape CudaProgram::rounded_up(const StepShape& shape) const {
  const StepShape::Segments& segments = shape.short_segments;
  const int rows = std::min(round_rows(shape.rows), limits_.rows);
  return {rows,
          std::min(rows, limits_.scored_rows),
          {std::min(round_rows(segments.count), limits_.segments), round_rows(segments.most_rows),
           round_parts(segments.most_parts)},
          {}};
}

const Graph& CudaProgram::graph_for(const StepShape& shape) {
  auto found = graphs_.find(shape);
  if (found == graphs_.end()) {
    if (graphs_.size() == kMaxGraphs) {
      graphs_.erase(std::ranges::min_element(graphs_, {}, [](const auto& entry) { return entry.second.last_run; }));
    }
    found = graphs_.emplace(shape, CachedGraph{stream_.capture([this] { call_operations(); }), 0}).first;
  }
  found->second.last_run = runs_;
  return found->second.graph;
}

void CudaProgram::call_operations() {
  running_ = this;
  const std::unique_ptr<CudaProgram*, void (*)(CudaProgram**)> stop(&running_,
                                                                    [](CudaProgram** slot) { *slot = nullptr; });
  operations_();
}

void CudaProgram::limit_tokens(int count) { tighten(token_limit_, count); }
void CudaProgram::limit_positions(int count) { tighten(position_limit_, count); }
void CudaProgram::limit_pages(int page_group, int count) { tighten(page_limits_.at(page_group), count); }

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
    for (size_t group = 0; group < page_limits_.size(); group++) {
      const auto [least, most] = std::ranges::minmax(segment.page_tables[group].first(pages_for(end)));
      require(least >= kNoPage && most < page_limits_[group], "a page is outside the store");
    }
  }
}

// The sizes follow from the limits and not from the batch, so after the first run the addresses never change.
CudaProgram::AttentionScratch CudaProgram::attention_scratch(int heads, int head_size) {
  reserve(queries_, sizeof(uint16_t) * limits_.rows * heads * head_size);
  reserve(partials_, partial_bytes(head_size) * table_.part_capacity() * heads);
  return {queries_.as<uint16_t>(), partials_.as()};
}

}  // namespace rekindle::cuda
