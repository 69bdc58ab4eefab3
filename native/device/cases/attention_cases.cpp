// The cases of the table for paged attention.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/cases/op_case_support.h"

namespace rekindle::cases {
namespace {

struct AttentionShape {
  int heads, kv_heads, head_size, window, length;
  bool normed, adjacent_pairs;
  WeightType reader;
  bool whole_segments = false;
  bool gated = false;  // and not rotated
  bool sinks = false;
  KvType kv_type = KvType::kF16;
  int rotated = head_size;  // of a head's values
  QueryGrowth growth{};
  RopeSections sections{};
  // Values are normed, only the first pairs turn, and a second attention, which has only queries, gives the results.
  // With `whole_segments`, only the segments of the first sequence are whole, as images.
  bool shared = false;
};

// Feeds two sequences through attention in steps of any size, on pages that were left full of NaN.
class AttentionRig {
 public:
  AttentionRig(Device& device, const AttentionShape& shape)
      : shape_(shape),
        width_(((shape.gated ? 2 : 1) * shape.heads + 2 * shape.kv_heads) * shape.head_size),
        pages_(pages_for(shape.length)),
        rows_(2 * pages_ * kPageTokens),
        qkv_(device.make_floats(rows_, width_)),
        query_gain_(shape.normed ? floats_of(device, 1, random_floats(shape.head_size, 1)) : nullptr),
        key_gain_(shape.normed ? floats_of(device, 1, random_floats(shape.head_size, 2)) : nullptr),
        sinks_(shape.sinks ? floats_of(device, 1, random_floats(shape.heads, 3)) : nullptr),
        store_(device.make_kv_store({2, shape.kv_heads, shape.head_size, shape.kv_type}, 2 * pages_ + 1)),
        viewer_(device, rows_, shape.heads * shape.head_size, shape.reader) {
    RopeSpec rope{{}, 1.1F, shape.adjacent_pairs, shape.sections};
    for (int j = 0; j < shape.rotated / 2; j++) rope.frequencies.push_back(std::pow(1e4, -2.0 * j / shape.rotated));
    if (shape.shared) rope.scale = 1, std::fill(rope.frequencies.begin() + 9, rope.frequencies.end(), 0);
    if (shape.shared) queries_ = device.make_floats(rows_, shape.heads * shape.head_size);
    rope_ = device.make_rope(rope, rows_);
    program_ = device.make_program({rows_, rows_, 2, rows_, 1, shape.heads, shape.head_size}, [this, &device] {
      const KvLayer kv{*store_, 0, 1};
      device.store_kv({*qkv_,
                       shape_.heads,
                       kv,
                       shape_.gated ? nullptr : rope_.get(),
                       {query_gain_.get(), 1e-5F},
                       {key_gain_.get(), 1e-5F},
                       shape_.growth,
                       {shape_.shared ? query_gain_.get() : nullptr, 1e-5F}});
      if (shape_.shared)
        device.store_kv({*queries_, shape_.heads, kv, rope_.get(), {key_gain_.get(), 1e-5F}, {}, {}, {}, true});
      device.attend({shape_.shared ? *queries_ : *qkv_, shape_.heads, kv, viewer_.operand(),
                     std::sqrt(static_cast<float>(shape_.head_size)), shape_.window,
                     !shape_.whole_segments || shape_.shared, shape_.gated, sinks_.get(), shape_.shared});
      viewer_.project();
    });
    for (int sequence = 0; sequence < 2; sequence++) {
      inputs_[sequence] = random_floats(static_cast<size_t>(shape.length) * width_, 7 + sequence);
      for (float& value : inputs_[sequence]) value *= 2;
      if (shape.kv_type == KvType::kQ8_0) vary_blocks(inputs_[sequence]);
    }
  }

  // Each step gives the rows of both sequences, cut to what is left; the last step repeats.
  Results run(const std::vector<std::array<int, 2>>& steps, bool reverse_pages) {
    spoil_pages();
    std::array<std::vector<PageId>, 2> tables;
    for (int i = 0; i < 2 * pages_; i++) tables[i % 2].push_back(reverse_pages ? 2 * pages_ - 1 - i : i);
    std::array<Results, 2> results;
    std::array<int, 2> done{};
    const std::array lengths{shape_.length, std::min(shape_.length, 37)};
    for (size_t step = 0; done != lengths; step++) {
      Batch batch;
      std::vector<int> owners;
      for (int s = 0; s < 2; s++) {
        const int rows = std::min(steps[std::min(step, steps.size() - 1)][s], lengths[s] - done[s]);
        if (rows == 0) continue;
        const int first_row = static_cast<int>(batch.tokens.size());
        std::fill_n(tables[s].begin(), first_visible(done[s], shape_.window) / kPageTokens, kNoPage);
        qkv_->write(
            first_row,
            std::span(inputs_[s]).subspan(static_cast<size_t>(done[s]) * width_, static_cast<size_t>(rows) * width_));
        batch.segments.push_back({first_row, rows, done[s], {tables[s]}});
        batch.segments.back().is_image = shape_.whole_segments && s == 0;
        for (int row = 0; row < rows && shape_.shared; row++)
          queries_->write(first_row + row, random_floats(queries_->width, done[s] + row));
        for (int at = done[s]; at < done[s] + rows && shape_.sections.height > 0; at++)
          batch.segments.back().rope_positions.push_back({at / 2, at / 5, at % 7});
        batch.tokens.resize(first_row + rows);
        owners.push_back(s);
        done[s] += rows;
      }
      // A GPU replays a small step as a graph when every row is scored.
      batch.scored_rows.resize(batch.tokens.size());
      std::iota(batch.scored_rows.begin(), batch.scored_rows.end(), 0);
      program_->run(batch);
      for (size_t i = 0; i < owners.size(); i++) {
        for (const float value : viewer_.read(batch.segments[i].first_row, batch.segments[i].rows))
          results[owners[i]].push_back(value);
      }
    }
    results[0].insert(results[0].end(), results[1].begin(), results[1].end());
    return results[0];
  }

 private:
  // Blocks of unlike sizes, and some of zeros, show a scale that was taken from the wrong place.
  static void vary_blocks(std::vector<float>& values) {
    for (size_t i = 0; i < values.size(); i++) values[i] *= static_cast<float>(mix_bits(i / kKvBlock + 1) % 8) / 5;
  }

  void spoil_pages() {
    const std::array spare{2 * pages_};
    qkv_->write(0, Results(static_cast<size_t>(kPageTokens) * width_, NAN));
    program_->run({std::vector<Token>(kPageTokens), {{0, kPageTokens, 0, {spare}}}, {}});
    for (PageId page = 0; page < spare[0]; page++) store_->copy_page(spare[0], page);
  }

  AttentionShape shape_;
  int width_, pages_, rows_;
  std::unique_ptr<Floats> qkv_, queries_, query_gain_, key_gain_, sinks_;
  std::unique_ptr<KvStore> store_;
  std::unique_ptr<Rope> rope_;
  Viewer viewer_;
  std::unique_ptr<Program> program_;
  std::array<std::vector<float>, 2> inputs_;
};

Results attention_case(Device& device, const AttentionShape& shape) {
  AttentionRig rig(device, shape);
  if (shape.whole_segments) return rig.run({{shape.length - 22, 30}, {16, 7}}, true);
  Results whole = rig.run({{shape.length, shape.length}}, false);
  // On a small GPU, 50 rows that see three chunks of keys take them in rounds.
  const int deep = shape.length > 512 ? 50 : 1;
  require_same_bits(rig.run({{shape.length - 21 - deep, 1}, {deep, 0}, {1, 1}, {2, 3}, {16, 0}, {1, 40}}, true), whole,
                    "the steps");
  return whole;
}

}  // namespace

void add_attention_cases(std::vector<OpCase>& cases, bool thorough) {
  using enum WeightType;
  std::vector<AttentionShape> shapes{{3, 1, 64, 0, 70, false, true, Q8_0},
                                     {2, 2, 128, 20, 70, true, false, Q4_K},
                                     {4, 1, 128, 0, 40, false, false, Q4_K},
                                     {2, 1, 64, 25, 45, true, false, Q8_0, true},
                                     {4, 2, 64, 9, 40, true, false, Q8_0, false, true, true}};
  constexpr KvType kBytes = KvType::kQ8_0, kHalves = KvType::kF16;
  shapes.push_back({3, 1, 64, 0, 40, false, true, Q8_0, false, false, false, kBytes});
  shapes.push_back({2, 2, 128, 20, 45, true, false, Q8_0, false, false, false, kBytes});
  shapes.push_back({1, 1, 64, 0, 540, false, true, Q8_0, false, false, false, kBytes});
  shapes.push_back({1, 1, 128, 0, 540, true, false, Q8_0, false, false, false, kBytes});
  shapes.push_back({1, 1, 256, 0, 540, true, false, Q8_0, false, false, false, kHalves, 64, {0.5F, 9}, {11, 10}});
  shapes.push_back({1, 1, 512, 0, 540, false, true, Q8_0, false, false, false, kHalves, 128});
  shapes.push_back({2, 1, 256, 0, 40, false, true, Q8_0, false, false, false, kBytes});
  shapes.push_back({1, 1, 512, 0, 40, true, false, Q8_0, false, false, false, kBytes});
  shapes.push_back({2, 1, 64, 25, 45, true, false, Q8_0, true, false, false, kHalves, 64, {}, {}, true});
  if (thorough) {
    shapes.push_back({2, 1, 256, 40, 270, true, false, F16, true, false, false, kBytes, 256, {}, {}, true});
    shapes.push_back({2, 1, 512, 0, 270, true, false, F16, false, false, false, kHalves, 512, {}, {}, true});
    shapes.push_back({2, 1, 64, 0, 40, false, false, F16, false, false, false, kBytes, 24});
    shapes.push_back({2, 1, 256, 0, 530, true, false, F16, false, false, false, kBytes});
    shapes.push_back({2, 2, 256, 30, 270, false, true, F16, false, true});
    shapes.push_back({2, 1, 512, 0, 270, true, false, F16, false, false, true, kBytes});
    shapes.push_back({4, 1, 128, 0, 270, false, true, F16, false, true, false, kBytes});
    shapes.push_back({3, 1, 64, 40, 275, true, false, F16, true, false, true, kBytes});
    shapes.push_back({4, 2, 64, 0, 264, true, false, F16});
    shapes.push_back({5, 1, 128, 100, 530, false, true, F16});
    shapes.push_back({4, 1, 128, 0, 270, true, false, F16, true});
    shapes.push_back({2, 1, 128, 0, 270, true, true, F16, false, true});
    shapes.push_back({3, 1, 64, 11, 275, false, false, F16, false, false, true});
  }
  for (const AttentionShape& shape : shapes) {
    const std::string name =
        "attention with heads of " + std::to_string(shape.head_size) + " over " + std::to_string(shape.length) +
        " tokens" + (shape.whole_segments ? " in blocks" : "") + (shape.gated ? ", gated" : "") +
        (shape.sinks ? ", with sinks" : "") + (shape.shared ? ", of shared KV" : "") +
        (shape.rotated < shape.head_size ? ", partly rotated" : "") + (shape.kv_type == kBytes ? ", in q8_0" : "");
    cases.push_back({name, kRoundedTolerance, [shape](Device& device) { return attention_case(device, shape); }});
  }
}

}  // namespace rekindle::cases
