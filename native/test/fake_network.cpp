#include "test/fake_network.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "test/harness.h"

namespace rekindle::test {
namespace {

constexpr size_t kLayerBytes = sizeof(uint64_t) * kPageTokens;

constexpr uint64_t kUncommitted = 0xdead;

uint64_t fold(uint64_t state, uint64_t seen) { return (state ^ seen >> 7) * 0x9e3779b97f4a7c15ULL + seen; }

}  // namespace

std::vector<float> FakeModel::logits(Token token, uint64_t state) const {
  std::vector<float> values(kFakeVocabulary);
  for (Token next = 0; next < kFakeVocabulary; next++)
    values[next] = static_cast<float>(noise_bits(state, next)) * 0x1p-22F - 1;
  const uint64_t whim = mix_bits(state + quirk_);
  values[whim % 8 == 0 ? whim / 8 % kFakeVocabulary : (5 * token + 7) % kFakeVocabulary] += 5;
  return values;
}

uint64_t FakeModel::recur(uint64_t& memory, uint64_t state) const {
  return is_hybrid ? memory = fold(memory, state) : state;
}

std::vector<float> FakeModel::Reader::read(Token token) {
  const int position = static_cast<int>(stored_[0].size());
  uint64_t state = model_.recur(memory_, noise_key(token, position));
  for (size_t layer = 0; layer < stored_.size(); layer++) {
    stored_[layer].push_back(state);
    for (int seen = first_visible(position, model_.layers[layer].window); seen <= position; seen++)
      state = fold(state, stored_[layer][seen]);
  }
  return model_.logits(token, state);
}

FakeNetwork::FakeNetwork(FakeModel model, NetworkShape shape)
    : model(std::move(model)), shape_(std::move(shape)), states_(shape_.states.total(), {kUncommitted, -1}) {
  for (const FakeLayer& layer : this->model.layers)
    stores_.emplace_back(static_cast<size_t>(shape_.groups[layer.group].pages) * kPageTokens);
}

FakeNetwork::State& FakeNetwork::running(StateId id) {
  CHECK(id >= 0 && id < shape_.states.running);
  return states_[id];
}

std::span<std::byte> FakeNetwork::snapshot_bytes(StateId id) {
  CHECK(id >= shape_.states.running);
  return std::as_writable_bytes(std::span(&states_.at(id), 1));
}

uint64_t FakeNetwork::recur(const Segment& segment, int row, State& state, uint64_t input) {
  if (!model.is_hybrid) return input;
  const SegmentState& plan = segment.state;
  CHECK(state.position++ == segment.position + row);
  const uint64_t output = model.recur(state.memory, input);
  const int journal_row = plan.first_journal_row + row - plan.certain_rows;
  if (row < plan.certain_rows) {
    running(plan.id) = state;
  } else {
    CHECK(journal_row < shape_.limits.scored_rows && tentative_.emplace(journal_row, state).second);
  }
  if (const StateId id = plan.snapshot_after(row); id != kNoState) {
    CHECK(row < plan.certain_rows && id >= shape_.states.running);
    states_.at(id) = state;
  }
  return output;
}

uint64_t& FakeNetwork::slot(size_t layer, const Segment& segment, int position) {
  const std::span<const PageId> table = segment.page_tables.at(model.layers[layer].group);
  if (position / kPageTokens >= std::ssize(table)) throw std::logic_error("a page table is too short");
  return stores_[layer].at(table[position / kPageTokens] * kPageTokens + position % kPageTokens);
}

void FakeNetwork::forward(const Batch& batch) {
  const BatchLimits& limits = shape_.limits;
  CHECK(std::ssize(batch.tokens) <= limits.rows && std::ssize(batch.scored_rows) <= limits.scored_rows);
  CHECK(!batch.segments.empty() && std::ssize(batch.segments) <= limits.segments);
  std::vector<uint64_t> states;
  std::vector<uint64_t*> written;
  tentative_.clear();
  for (const Segment& segment : batch.segments) {
    CHECK(segment.rows > 0 && segment.first_row == std::ssize(states));
    CHECK(segment.position + segment.rows <= limits.context);
    State recurrent = model.is_hybrid ? running(segment.state.id) : State{};
    for (int position = segment.position; position < segment.position + segment.rows; position++) {
      uint64_t state =
          recur(segment, position - segment.position, recurrent, noise_key(batch.tokens.at(states.size()), position));
      for (size_t layer = 0; layer < stores_.size(); layer++) {
        written.push_back(&(slot(layer, segment, position) = state));
        for (int seen = first_visible(position, model.layers[layer].window); seen <= position;) {
          const uint64_t* stored = &slot(layer, segment, seen);
          for (const int end = std::min(position + 1, pages_for(seen + 1) * kPageTokens); seen < end; seen++)
            state = fold(state, *stored++);
        }
      }
      states.push_back(state);
    }
  }
  CHECK(states.size() == batch.tokens.size());
  journal_.clear();
  for (uint64_t* stored : written) journal_.push_back(std::exchange(*stored, kUncommitted));
  // Real devices write rows in parallel.
  std::sort(written.begin(), written.end());
  CHECK(std::adjacent_find(written.begin(), written.end()) == written.end());
  logits_.clear();
  for (const int row : batch.scored_rows) logits_.push_back(model.logits(batch.tokens.at(row), states[row]));
  rows_run += std::ssize(states);
  on_forward(static_cast<int>(states.size()));
}

void FakeNetwork::commit(const Segment& kept) {
  if (const int replayed = kept.rows - kept.state.certain_rows; model.is_hybrid && replayed > 0)
    running(kept.state.id) = tentative_.at(kept.state.first_journal_row + replayed - 1);
  for (int row = 0; row < kept.rows; row++) {
    for (size_t layer = 0; layer < stores_.size(); layer++) {
      uint64_t& stored = slot(layer, kept, kept.position + row);
      CHECK(stored == kUncommitted);
      stored = journal_.at((kept.first_row + row) * stores_.size() + layer);
    }
  }
}

std::vector<Sample> FakeNetwork::sample(std::span<const SampleRequest> requests) {
  std::vector<Sample> samples;
  for (const SampleRequest& request : requests) samples.push_back(sampler_.sample(logits_.at(samples.size()), request));
  for (Sample& sample : samples) {
    if (contrary) sample.chosen.token = (sample.chosen.token + 1) % kFakeVocabulary;
  }
  return samples;
}

void FakeNetwork::copy_page(int group, PageId from, PageId to) {
  for (size_t layer = 0; layer < stores_.size(); layer++) {
    for (int i = 0; i < kPageTokens && model.layers[layer].group == group; i++)
      stores_[layer].at(to * kPageTokens + i) = stores_[layer].at(from * kPageTokens + i);
  }
}

size_t FakeNetwork::page_bytes(int group) const {
  return kLayerBytes * std::ranges::count(model.layers, group, &FakeLayer::group);
}

void FakeNetwork::read_page(int group, PageId page, std::byte* out) {
  for (size_t layer = 0; layer < stores_.size(); layer++) {
    if (model.layers[layer].group != group) continue;
    std::memcpy(out, &stores_[layer].at(static_cast<size_t>(page) * kPageTokens), kLayerBytes);
    out += kLayerBytes;
  }
}

void FakeNetwork::write_page(int group, PageId page, const std::byte* bytes) {
  for (size_t layer = 0; layer < stores_.size(); layer++) {
    if (model.layers[layer].group != group) continue;
    std::memcpy(&stores_[layer].at(static_cast<size_t>(page) * kPageTokens), bytes, kLayerBytes);
    bytes += kLayerBytes;
  }
}

}  // namespace rekindle::test
