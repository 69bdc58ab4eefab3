#include "device/cpu/paged_attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace rekindle::cpu {
namespace {

constexpr int kTasksPerThread = 2;

int group_size(const AttendOp& op) { return op.heads / host(op.kv).shape.kv_heads; }
int horizon_of(const AttendOp& op, const Segment& segment) {
  return op.sees_all_of(segment) ? segment.position + segment.rows - 1 : 0;
}

// The head that query `index` of a segment and a KV head has in rows of heads.
float* head_of(const AttendOp& op, const HostFloats& rows, const Segment& segment, int kv_head, int index) {
  const int group = group_size(op);
  return rows.row(segment.first_row + index / group) + (kv_head * group + index % group) * host(op.kv).shape.head_size;
}

}  // namespace

// Adds up the chunks of a task's queries in the output, in order. A wholly masked chunk changes no bit.
class PagedAttention::Merger {
 public:
  Merger(const Kernels& kernels, const AttendOp& op, const Task& task)
      : kernels_(kernels), queries_(task.queries), size_(host(op.kv).shape.head_size) {
    for (int i = 0; i < queries_; i++) {
      outputs_[i] = head_of(op, host(op.output), *task.segment, task.kv_head, task.first_query + i);
      std::fill_n(outputs_[i], size_, 0.F);
      if (op.gated) {
        gates_[i] = head_of(op, host(op.qkv), *task.segment, task.kv_head, task.first_query + i) + op.first_gate(size_);
      }
      if (op.sinks != nullptr) {
        const int head = task.kv_head * group_size(op) + (task.first_query + i) % group_size(op);
        totals_[i] = {host(*op.sinks).row(0)[head] * std::numbers::log2e_v<float>, 1};
      }
    }
  }

  void add(const SoftmaxPart* parts, const float* sums) {
    for (int i = 0; i < queries_; i++, sums += size_) {
      const auto [keep, take] = totals_[i].add(parts[i]);
      kernels_.blend(outputs_[i], keep, sums, take, size_);
    }
  }

  void finish() {
    for (int i = 0; i < queries_; i++) {
      const float scale = 1 / totals_[i].weight;
      for (float& value : std::span(outputs_[i], size_)) value *= scale;
      if (gates_[i] == nullptr) continue;
      for (int d = 0; d < size_; d++) outputs_[i][d] /= 1 + std::exp(-gates_[i][d]);
    }
  }

 private:
  const Kernels& kernels_;
  int queries_;
  int size_;
  std::array<float*, kMaxQueryRows> outputs_{};
  std::array<const float*, kMaxQueryRows> gates_{};
  std::array<SoftmaxPart, kMaxQueryRows> totals_{};
};

void PagedAttention::plan(const AttendOp& op, const Batch& batch) {
  const int group = group_size(op), size = host(op.kv).shape.head_size;
  // More queries in a task read the keys less often, but every thread should get a few tasks.
  const int share = static_cast<int>(batch.tokens.size()) * op.heads / (kTasksPerThread * pool_.size());
  const int height =
      std::clamp(share / kFewestQueryRows * kFewestQueryRows, kFewestQueryRows, kernels_.query_rows(size));
  tasks_.clear();
  for (int kv_head = 0; kv_head < host(op.kv).shape.kv_heads; kv_head++) {
    for (const Segment& segment : batch.segments) {
      for (int first = 0; first < segment.rows * group; first += height) {
        const int queries = std::min(height, segment.rows * group - first);
        const int oldest = first_visible(segment.position + first / group, op.window);
        const int newest = std::max(segment.position + (first + queries - 1) / group, horizon_of(op, segment));
        tasks_.push_back({&segment, kv_head, first, queries, oldest / kChunkTokens, newest / kChunkTokens + 1});
      }
    }
  }
}

template <class Consume>
void PagedAttention::attend(const AttendOp& op, const Task& task, Consume consume) const {
  const HostKvStore& store = host(op.kv);
  const int size = store.shape.head_size;
  const float scale = std::numbers::log2e_v<float> / op.score_divisor;
  alignas(64) std::array<float, kMaxQueryValues> queries, sums;
  std::array<int, kMaxQueryRows> positions{};
  std::array<SoftmaxPart, kMaxQueryRows> parts;
  for (int i = 0; i < task.queries; i++) {
    const float* query = head_of(op, host(op.qkv), *task.segment, task.kv_head, task.first_query + i);
    std::transform(query, query + size, &queries[i * size], [=](float value) { return value * scale; });
    positions[i] = task.segment->position + (task.first_query + i) / group_size(op);
  }
  for (int chunk = task.first_chunk; chunk < task.end_chunk; chunk++) {
    kernels_.attend({queries.data(), positions.data(), task.queries, size, op.window, chunk,
                     task.segment->page_tables[op.kv.page_group].data(), store.keys(0, op.kv.layer, task.kv_head),
                     store.shape.page_bytes(), sums.data(), parts.data(), horizon_of(op, *task.segment),
                     store.shape.type == KvType::kQ8_0});
    consume(parts.data(), sums.data());
  }
}

void PagedAttention::run_whole(const AttendOp& op) {
  pool_.for_each(static_cast<int>(tasks_.size()), [&](int index, int /*thread*/) {
    Merger merger(kernels_, op, tasks_[index]);
    attend(op, tasks_[index], [&](const SoftmaxPart* parts, const float* sums) { merger.add(parts, sums); });
    merger.finish();
  });
}

void PagedAttention::run_split(const AttendOp& op) {
  const size_t size = host(op.kv).shape.head_size;
  size_t used = 0;
  pieces_.clear();
  for (Task& task : tasks_) {
    task.first_part = used;
    for (int chunk = task.first_chunk; chunk < task.end_chunk; chunk++, used += task.queries) {
      pieces_.push_back({task.segment, task.kv_head, task.first_query, task.queries, chunk, chunk + 1, used});
    }
  }
  parts_.resize(std::max(parts_.size(), used));
  sums_.resize(std::max(sums_.size(), used * size));
  pool_.for_each(static_cast<int>(pieces_.size()), [&](int index, int /*thread*/) {
    const Task& piece = pieces_[index];
    attend(op, piece, [&](const SoftmaxPart* parts, const float* sums) {
      std::copy_n(parts, piece.queries, &parts_[piece.first_part]);
      std::copy_n(sums, piece.queries * size, &sums_[piece.first_part * size]);
    });
  });
  // Queries merge one by one, since there may be few tasks for many threads.
  const int most = std::ranges::max(tasks_, {}, &Task::queries).queries;
  pool_.for_each(static_cast<int>(tasks_.size()) * most, [&](int index, int /*thread*/) {
    const Task& task = tasks_[index / most];
    const int query = index % most;
    if (query >= task.queries) return;
    Merger merger(kernels_, op, {task.segment, task.kv_head, task.first_query + query, 1, 0, 0});
    size_t at = task.first_part + query;
    for (int chunk = task.first_chunk; chunk < task.end_chunk; chunk++, at += task.queries)
      merger.add(&parts_[at], &sums_[at * size]);
    merger.finish();
  });
}

void PagedAttention::run(const AttendOp& op, const Batch& batch) {
  plan(op, batch);
  // A few long tasks, as in decoding, would leave threads idle. Those of a prompt are more even, and dearer to split.
  const bool prompt = std::ranges::any_of(tasks_, [](const Task& task) { return task.queries >= kFewestQueryRows; });
  const bool few = std::ssize(tasks_) < (prompt ? kTasksPerThread : 8) * pool_.size() && pool_.size() > 1;
  const bool long_ones =
      std::any_of(tasks_.begin(), tasks_.end(), [](const Task& task) { return task.end_chunk - task.first_chunk > 1; });
  if (few && long_ones) {
    run_split(op);
  } else {
    run_whole(op);
  }
}

}  // namespace rekindle::cpu
