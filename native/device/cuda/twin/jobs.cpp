#include "device/cuda/twin/jobs.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "device/cuda/repack.h"

namespace rekindle::cuda {
namespace {

// Of weights. The smallest experts of real models still give 16 threads a few tasks each.
constexpr size_t kTaskBytes = size_t{16} << 10;
// Less of this work than a few microseconds' is not worth sharing.
constexpr int kCopiedBlocks = 64, kGatedBlocks = 4;

template <class T>
void grow(std::vector<T>& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size);
}

// Calls body(row, block) for every block of every row.
template <class Body>
void for_each_block(ThreadPool& pool, int rows, int blocks, int per_task, const Body& body) {
  pool.for_each(ceil_div(rows * blocks, per_task), [&](int task, int /*thread*/) {
    const int end = std::min((task + 1) * per_task, rows * blocks);
    for (int at = task * per_task; at < end; at++) body(at / blocks, at % blocks);
  });
}

int width_of(const DenseJob& job) {
  int width = 0;
  for (const TwinMatrix& part : job.parts) width += part.rows;
  return width;
}

void spoil(const DenseJob& job) { std::fill_n(job.output, static_cast<size_t>(job.input.rows) * width_of(job), NAN); }

void spoil(const ExpertsJob& job) {
  for (int i = 0; i < job.input.rows * job.used; i++) {
    if (job.experts[i] >= 0) std::fill_n(job.results + static_cast<size_t>(i) * job.down.rows, job.down.rows, NAN);
  }
}

}  // namespace

void JobRunner::run(const TwinJob& job) noexcept {
  try {
    products_.clear();
    std::visit([&](const auto& kind) { compute(kind); }, job);
  } catch (...) {
    if (const auto* dense = std::get_if<DenseJob>(&job)) spoil(*dense);
    if (const auto* experts = std::get_if<ExpertsJob>(&job)) spoil(*experts);
  }
}

void JobRunner::compute(const DenseJob& job) {
  copy_rows(job.input, job.parts);
  const size_t width = width_of(job);
  for (int i = 0, first_output = 0; i < kMaxProjections; first_output += job.parts[i++].rows) {
    if (job.parts[i].rows == 0) continue;
    tokens_[i].resize(job.input.rows);
    for (int row = 0; row < job.input.rows; row++)
      tokens_[i][row] = {copied_row(job.parts[i], row), job.output + row * width};
    add_product(job.parts[i], 0, tokens_[i], first_output);
  }
  run_products();
}

void JobRunner::compute(const ExpertsJob& job) {
  choices_.clear();
  for (int i = 0; i < job.input.rows * job.used; i++) {
    if (job.experts[i] >= 0) choices_.push_back({job.experts[i], i});
  }
  if (choices_.empty()) return;
  std::ranges::sort(choices_);
  const int count = static_cast<int>(choices_.size()), width = job.gate.rows, blocks = ceil_div(width, kBlock);
  grow(gate_up_, size_t{2} * count * width), grow(gated_, static_cast<size_t>(count) * blocks);
  const auto gate_of = [&](size_t slot) { return &gate_up_[slot * 2 * width]; };

  const std::array readers{job.gate, job.up};
  copy_rows(job.input, readers);
  for (int i = 0; i < 2; i++) {
    add_experts(readers[i], tokens_[i], [&](size_t slot) {
      return TwinToken{copied_row(readers[i], choices_[slot].index / job.used), gate_of(slot) + i * width};
    });
  }
  run_products();

  for_each_block(pool_, count, blocks, kGatedBlocks, [&](size_t slot, int block) {
    float values[kBlock] = {};
    const float* gate = gate_of(slot) + block * kBlock;
    kernels_.glu(gate, gate + width, std::min(kBlock, width - block * kBlock), job.activation, job.clamp, values);
    round_input(values, input_form(job.down.type), gated_[slot * blocks + block]);
  });

  add_experts(job.down, tokens_[2], [&](size_t slot) {
    return TwinToken{&gated_[slot * blocks], job.results + static_cast<size_t>(choices_[slot].index) * job.down.rows};
  });
  run_products();
}

void JobRunner::copy_rows(const TwinInput& input, std::span<const TwinMatrix> readers) {
  const auto copy = [&](InputForm form, const auto* tiles) {
    const auto reader =
        std::ranges::find_if(readers, [&](const TwinMatrix& m) { return m.rows > 0 && input_form(m.type) == form; });
    if (reader == readers.end()) return;
    if (tiles == nullptr) throw std::invalid_argument("the twin's input lacks a form that a matrix reads");
    const int blocks = ceil_div(reader->columns, kBlock);
    std::vector<InputBlock>& copies = inputs_[static_cast<size_t>(form)];
    grow(copies, static_cast<size_t>(input.rows) * blocks);
    for_each_block(pool_, input.rows, blocks, kCopiedBlocks, [&](int row, int block) {
      copy_input(tiles[row / kTileTokens * blocks + block], row % kTileTokens, copies[row * blocks + block]);
    });
  };
  copy(InputForm::kCoarse, input.coarse), copy(InputForm::kFine, input.fine);
}

const InputBlock* JobRunner::copied_row(const TwinMatrix& reader, int row) const {
  return &inputs_.at(static_cast<size_t>(input_form(reader.type)))[row * ceil_div(reader.columns, kBlock)];
}

void JobRunner::add_product(const TwinMatrix& matrix, int expert, std::span<const TwinToken> tokens, int first_output) {
  const TwinKernels::Multiply multiply = kernels_.multiply_for(matrix.type);
  if (multiply == nullptr) throw std::invalid_argument("the twin has no kernel for this type");
  const size_t strip = strip_bytes(matrix.type, matrix.columns), first_row = static_cast<size_t>(expert) * matrix.rows;
  const int task_rows = kTileRows * static_cast<int>(std::max<size_t>(kTaskBytes / strip, 1));
  const StripProduct whole{matrix.tiles + first_row / kTileRows * strip,
                           matrix.bias != nullptr ? matrix.bias + first_row : nullptr,
                           matrix.rows,
                           matrix.columns,
                           tokens,
                           first_output};
  const int first_task = products_.empty() ? 0 : products_.back().end_task;
  products_.push_back({multiply, whole, strip, task_rows, first_task, first_task + ceil_div(matrix.rows, task_rows)});
  read_bytes_.fetch_add(ceil_div(matrix.rows, kTileRows) * strip, std::memory_order_relaxed);
}

template <class TokenOf>
void JobRunner::add_experts(const TwinMatrix& matrix, std::vector<TwinToken>& tokens, const TokenOf& token_of) {
  tokens.resize(choices_.size());
  for (size_t slot = 0, first = 0; slot < choices_.size(); slot++) {
    tokens[slot] = token_of(slot);
    if (slot + 1 < choices_.size() && choices_[slot + 1].expert == choices_[slot].expert) continue;
    add_product(matrix, choices_[slot].expert, std::span(tokens).subspan(first, slot + 1 - first), 0);
    first = slot + 1;
  }
}

void JobRunner::run_products() {
  pool_.for_each(products_.empty() ? 0 : products_.back().end_task, [&](int task, int /*thread*/) {
    const Product& product = *std::ranges::upper_bound(products_, task, {}, &Product::end_task);
    const int row = (task - product.first_task) * product.task_rows;
    StripProduct some = product.whole;
    some.tiles += row / kTileRows * product.strip_bytes;
    if (some.bias != nullptr) some.bias += row;
    some.rows = std::min(product.task_rows, some.rows - row), some.first_output += row;
    product.multiply(some);
  });
  products_.clear();
}

}  // namespace rekindle::cuda
