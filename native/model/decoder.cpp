#include "model/decoder.h"

#include <algorithm>
#include <utility>

#include "device/host_access.h"

namespace rekindle {
namespace {

// The batch without its rows that need no logits.
Batch scored_part(const Batch& batch) {
  Batch part;
  auto segment = batch.segments.begin();
  for (int index = 0; index < std::ssize(batch.scored_rows); index++) {
    const int row = batch.scored_rows[index];
    while (row >= segment->first_row + segment->rows) ++segment;
    const int within = row - segment->first_row;
    if (index == 0 || within == 0 || batch.scored_rows[index - 1] != row - 1)
      part.segments.push_back({index, 0, segment->position + within, segment->page_tables});
    part.segments.back().rows++;
    if (!segment->rope_positions.empty())
      part.segments.back().rope_positions.push_back(segment->rope_positions[within]);
    part.tokens.push_back(batch.tokens[row]);
    part.scored_rows.push_back(index);
  }
  return part;
}

}  // namespace

Decoder::Decoder(const Field& spec, const Decoder* lender, const Decoder* kv_lender)
    : parts_(spec["embedding"].tensor().columns),
      shape_{{}, {}, spec["embedding"].tensor().rows},
      head_rows_(lender != nullptr && spec["head"].present() ? spec["head"].tensor().rows : shape_.vocabulary),
      trained_context_(spec["trainedContext"].integer(2, kMaxPositions)),
      embedding_scale_(spec["embeddingScale"].value_or(1.F)),
      logit_scale_(spec["logitScale"].value_or(1.F)),
      logit_cap_(spec["logitCap"].value_or(0.F)),
      has_tied_head_(!spec["head"].present()),
      residual_(parts_.residual),
      delta_(parts_.scratch.floats("delta", parts_.width)),
      logits_(parts_.scratch.floats("logits", head_rows_, RowSet::kScored)),
      last_(parts_.scratch.input("last", parts_.width, RowSet::kScored)) {
  const Field embedding = spec["embedding"];
  embedding.require(parts_.width <= kMaxWidth && shape_.vocabulary <= 1 << 22, "smaller");
  if (lender != nullptr) {
    embedding.require(parts_.width == lender->parts_.width && shape_.vocabulary == lender->shape_.vocabulary,
                      "the target's");
    embedding_ = lender->embedding_, head_ = lender->head_, head_type_ = lender->head_type_;
  } else {
    embedding_ = parts_.weights.embedding(embedding, shape_.vocabulary, parts_.width, has_tied_head_);
    head_ = embedding_.on_card, head_type_ = embedding.tensor().type;
  }
  if (const Field head = spec["head"]; head.present()) {
    head.require(head_rows_ <= shape_.vocabulary, "no larger than the embedding");
    head_ = parts_.weights.matrix(head, head_rows_, parts_.width), head_type_ = head.tensor().type;
  }
  if (kv_lender != nullptr) parts_.kv.borrow(kv_lender->parts_.kv);
  last_.readers.insert(head_type_);
  parts_.weights.begin(Weights::kSeveralCards);
  embedding_norm_ = parts_.weights.norm(spec["embeddingNorm"], parts_.width);
  parts_.weights.begin(kNoLayer);
  final_norm_ = required_norm(spec["finalNorm"], parts_);
  const std::vector<Field> layers = spec["layers"].items();
  const int count = static_cast<int>(layers.size());
  if (const Field inputs = spec["layerInputs"]; inputs.present()) {
    parts_.layer_inputs.emplace(inputs, count, shape_.vocabulary, parts_.normed, parts_.weights, parts_.scratch);
    parts_.ones = parts_.weights.ones(parts_.width);
  }
  for (int index = 0; index < count; index++) parts_.begin(index), layers_.emplace_back(layers[index], index, parts_);
  parts_.begin(kNoLayer);
  spec["layers"].require(!parts_.kv.layers().empty(), "one or more, with attention in at least one");
  shape_.has_rope_sections = parts_.kv.has_rope_sections();
  shape_.whole_images = parts_.whole_images;
  spec.require_all_read();
}

Later<Floats> Decoder::beside_head(const Field& linear, int outputs) {
  return beside_head_
      .emplace_back(parts_.weights.linear(linear, outputs, last_),
                    parts_.scratch.floats(linear.path(), outputs, RowSet::kScored))
      .second;
}

// The inputs of all layers are made at once, on the card of the first.
int Decoder::last_cut() const {
  return parts_.layer_inputs ? 0 : std::min(static_cast<int>(layers_.size()) - 1, parts_.kv.first_shared_layer());
}

void Decoder::load(std::span<Device* const> cards, const Placement& placement, const BatchLimits& limits) {
  cards_.assign(cards.begin(), cards.end()), placement_ = placement, device_ = cards[placement.main_card()];
  shape_.limits = parts_.kv.with_heads(limits);
  parts_.weights.load(cards, placement);
  for (const Stage& stage : placement.stages()) {
    CardRun& run = runs_.emplace_back(CardRun{stage, cards[stage.card]});
    parts_.scratch.allocate(*run.device, limits, mirror_of(run), placement.has_several_cards());
  }
  if (runs_.size() > 1) crossing_ = device_->host_access()->make_shared_floats(limits.rows, parts_.width);
}

void Decoder::attach(const KvPlan& plan, std::vector<PageGroup> groups, int context, StateCounts states) {
  shape_.states = states;
  if (states.running > 0) shape_.limits.segments = states.running;
  parts_.states.attach(cards_, placement_, shape_.limits, states);
  shape_.groups = std::move(groups);
  shape_.limits.context = context;
  shape_.limits.page_groups = static_cast<int>(shape_.groups.size());
  parts_.kv.attach(cards_, placement_, plan, shape_.groups);
  for (CardRun& run : runs_) {
    parts_.kv.make_ropes(*run.device, context, mirror_of(run));
    run.program = run.device->make_program(shape_.limits, [this, &run] { run_stage(run, true); });
  }
}

void Decoder::finish_page_reads() {
  for (const CardRun& run : runs_) run.device->finish_page_reads();
}

int Decoder::last_needed_layer() const {
  int last = static_cast<int>(layers_.size()) - 1;
  while (last > 0 && !layers_[last].mixer().remembers()) last--;
  return readers_.empty() ? last : std::max(last, readers_.rbegin()->first + 1);
}

// A second pass pays once it spares the other rows more than the last layer.
bool Decoder::runs_scored_rows_apart(const Batch& batch) const {
  return !batch.scored_rows.empty() && batch.scored_rows.size() < batch.tokens.size() && parts_.states.empty() &&
         last_needed_layer() + 1 < std::ssize(layers_);
}

void Decoder::forward(const Batch& batch) {
  look_up_layer_inputs(batch.tokens);
  const bool apart = runs_scored_rows_apart(batch), wants_logits = !batch.scored_rows.empty() && !apart;
  scored_rows_ = batch.scored_rows, scored_apart_ = apart;
  const bool is_usual = supplied_.empty() && wants_logits;
  // The first card follows the main one, which may still be reading what the last pass has left in host memory.
  Device* previous = device_;
  for (const CardRun& run : runs_) {
    if (runs_.size() > 1) run.device->host_access()->follow(*std::exchange(previous, run.device)->host_access());
    if (!wants_logits && run.stage.first_layer > last_needed_layer()) continue;
    run.mirror.stand_in([&] {
      is_usual ? run.program->run(batch) : run.program->run_once(batch, [&] { run_stage(run, wants_logits); });
    });
  }
  if (apart) finish_scored_rows(batch);
}

// The first of these layers stores their KV once more, with the same bits.
void Decoder::finish_scored_rows(const Batch& batch) {
  for (int index = 0; index < std::ssize(batch.scored_rows); index++) {
    const int row = batch.scored_rows[index];
    if (row == index) continue;
    residual_->copy_rows(index, *residual_, row, 1);
    if (parts_.layer_inputs) parts_.layer_inputs->move_row(index, row);
  }
  runs_.back().program->run_once(scored_part(batch), [&] { run_layers(runs_.back(), last_needed_layer(), true); });
}

// A supplied row has no token of its own, and takes the first of the vocabulary.
void Decoder::look_up_layer_inputs(std::vector<Token> tokens) const {
  if (!parts_.layer_inputs) return;
  for (const auto& [first_row, values] : supplied_)
    std::fill_n(tokens.begin() + first_row, values.size() / parts_.width, 0);
  parts_.layer_inputs->look_up(tokens);
}

void Decoder::commit(const Segment& kept) {
  const SegmentState& state = kept.state;
  if (state.id != kNoState && kept.rows > state.certain_rows)
    parts_.states.replay(state.id, state.first_journal_row, kept.rows - state.certain_rows);
}

std::optional<int> Decoder::row_before_head(int row) const {
  const auto found = std::ranges::find(scored_rows_, row);
  if (found == scored_rows_.end()) return std::nullopt;
  return scored_apart_ ? static_cast<int>(found - scored_rows_.begin()) : row;
}

void Decoder::embed(Device& device, Floats& output) const {
  device.embed(embedding_.table(), embedding_scale_, output);
  if (embedding_norm_) device.normalize(output, *embedding_norm_.weight, embedding_norm_.epsilon);
}

void Decoder::prepare_input() {
  if (input_editor_) input_editor_(*residual_);
  if (!parts_.layer_inputs) return;
  ResidualStream(*device_, *residual_, *delta_).pass_to(parts_.ones, parts_.normed);
  parts_.layer_inputs->project(*device_);
}

void Decoder::run_stage(const CardRun& run, bool wants_logits) {
  if (run.stage.first_layer > 0) {
    run.device->host_access()->copy(*crossing_, *residual_);
  } else {
    embed(*run.device, *residual_);
    for (const auto& [first_row, values] : std::exchange(supplied_, {})) residual_->write(first_row, values);
    prepare_input();
  }
  run_layers(run, run.stage.first_layer, wants_logits);
}

void Decoder::run_layers(const CardRun& run, int first, bool wants_logits) {
  ResidualStream stream(*run.device, *residual_, *delta_);
  const int last_needed = last_needed_layer();
  for (int index = first; index < run.stage.end_layer; index++) {
    if (!wants_logits && index == last_needed) return layers_[index].remember(*run.device, stream);
    layers_[index].run(*run.device, stream);
    for (auto [reader, end] = readers_.equal_range(index); reader != end; ++reader) reader->second(stream);
  }
  if (run.device != device_) return stream.copy_to(*crossing_, 0);
  if (head_reader_) head_reader_(stream);
  stream.normalize(final_norm_, last_, RowSet::kScored);
  device_->matmul({std::array{Projection{head_.get(), nullptr}}, *last_.operand, *logits_, RowSet::kScored});
  if (logit_scale_ != 1 || logit_cap_ > 0) device_->cap_logits(*logits_, logit_scale_, logit_cap_);
  for (const auto& [linear, output] : beside_head_)
    device_->matmul({std::array{linear.get()}, *last_.operand, *output, RowSet::kScored});
}

std::vector<float> Decoder::logits(int row) {
  std::vector<float> values(head_rows_);
  logits_->read(row, values);
  return values;
}

}  // namespace rekindle
