#include "model/planner.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>

#include "host/machine.h"

namespace rekindle {
namespace {

// In main memory nothing can make room, so the context is cut until it is of no use.
constexpr int kLeastContext = 512;
// On a card, weights leave before the context falls below these. Experts cost little speed when they do.
constexpr int kContextFloor = 8192, kContextFloorWithExperts = 32768;
// A prompt's step fetches nearly all absent experts, however short it is.
constexpr int kSpilledChunk = 4096;
constexpr size_t kUnpinnedBytes = size_t{4} << 30;

int least_context_for(const LoadOptions& options, int wanted, const DeviceTraits& traits, bool has_experts) {
  if (options.max_context > 0) return wanted;
  if (options.kv_bytes > 0) return std::min(wanted, kPageTokens);
  if (traits.shares_host_memory) return std::min(wanted, kLeastContext);
  return std::min(wanted, has_experts ? kContextFloorWithExperts : kContextFloor);
}

// `cuts` has the first layer of each card, and then the number of layers.
Placement cut_at(const std::vector<int>& cards, const std::vector<int>& cuts) {
  Placement placement{.embedding_on_host = cards.size() > 1};
  for (size_t stage = 0; stage < cards.size(); stage++) placement.layers.resize(cuts[stage + 1], {cards[stage]});
  return placement;
}

}  // namespace

size_t pinnable_bytes(size_t main_memory) { return std::max(main_memory, kUnpinnedBytes) - kUnpinnedBytes; }

Planner::Planner(const Networks& networks, const Machine& machine, const LoadOptions& options)
    : networks_(networks),
      machine_(machine),
      options_(options),
      traits_(machine.cards.at(0).profile->traits()),
      has_experts_(networks.target->parts().scratch.has_experts()),
      wanted_context_(options.max_context > 0 ? options.max_context : networks.target->trained_context()),
      least_context_(least_context_for(options, wanted_context_, traits_, has_experts_)) {}

MemoryPlan Planner::count(Placement placement, int chunk_tokens) const {
  return {networks_, machine_, options_, std::move(placement),
          options_.chunk_tokens > 0 ? options_.chunk_tokens : chunk_tokens};
}

// The user's budget if there is one, or else what one context needs.
KvShares Planner::least_kv(const MemoryPlan& memory, int context) const {
  if (options_.kv_bytes > 0) context = least_context_;
  const size_t state = memory.state_bytes(), least = memory.kv.least_bytes(context) + state;
  if (options_.kv_bytes > 0 && options_.kv_bytes < least) {
    throw std::runtime_error("a context of " + std::to_string(context) + " tokens needs " + format_bytes(least) +
                             " of KV memory" +
                             (state > 0 ? ", with " + std::to_string(state) + " bytes for one recurrent state" : "") +
                             ", and --kv-memory is " + format_bytes(options_.kv_bytes));
  }
  return memory.spend(std::max(options_.kv_bytes, least), context, wanted_context_);
}

// What the pages leave of a budget counts too, so that one that is far too large is refused and not quietly cut.
size_t Planner::needed_bytes(const MemoryPlan& memory, size_t stage, int context) const {
  const KvShares shares = least_kv(memory, context);
  size_t unspent = shares.budget;
  for (const CardLoad& load : memory.loads) unspent -= memory.kv_bytes(load, shares);
  const CardLoad& load = memory.loads[stage];
  return memory.bytes_without_kv(load, shares.context) + memory.kv_bytes(load, shares) + memory.page_table_bytes() +
         (stage + 1 == memory.loads.size() ? unspent : 0);
}

bool Planner::fits(const MemoryPlan& memory, size_t stage, int context) const {
  return needed_bytes(memory, stage, context) <= free_bytes(memory.loads[stage]);
}

size_t Planner::host_allowance(const MemoryPlan& memory) const {
  const size_t snapshots = memory.states ? std::max(options_.snapshot_bytes, memory.state_bytes()) : 0;
  return std::max(pinnable_bytes(machine_.main_memory), snapshots) - snapshots;
}

bool Planner::fits(const MemoryPlan& memory, int context) const {
  for (size_t stage = 0; stage < memory.loads.size(); stage++) {
    if (!fits(memory, stage, context)) return false;
  }
  return memory.host_bytes() <= host_allowance(memory);
}

int Planner::most_cards() const {
  const Decoder* draft = networks_.draft_layers;
  const bool borrows = draft != nullptr && draft->parts().kv.is_borrowed();
  const int last_cut = networks_.target->last_cut();
  return traits_.shares_host_memory
             ? 1
             : 1 + (borrows ? std::min(last_cut, draft->parts().kv.first_shared_layer()) : last_cut);
}

// It takes the largest cards, and the very largest last, as that also has the head and the draft. The cuts start in
// proportion to the free bytes, and move while that relieves the fullest cards.
Placement Planner::split(int count_of_cards, int context) const {
  // A split over unlike cards has saved KV of its own, so it should not follow small changes of the free bytes.
  const auto size_of = [&](int card) {
    const size_t free = machine_.cards[card].free_bytes + 1, unit = std::max<size_t>(std::bit_floor(free) / 32, 1);
    return static_cast<double>(free - free % unit);
  };
  std::vector<int> cards(machine_.cards.size());
  std::iota(cards.begin(), cards.end(), 0);
  std::ranges::stable_sort(cards, std::greater(), size_of);
  cards.resize(count_of_cards);
  std::ranges::stable_sort(cards, {}, size_of);
  const int layers = static_cast<int>(networks_.target->layers().size()), last_cut = most_cards() - 1;
  const double total = std::transform_reduce(cards.begin(), cards.end(), 0., std::plus(), size_of);
  std::vector<int> cuts{0};
  double before = 0;
  for (int stage = 1; stage < count_of_cards; stage++) {
    before += size_of(cards[stage - 1]);
    cuts.push_back(std::clamp(static_cast<int>(layers * before / total), cuts.back() + 1,
                              last_cut - (count_of_cards - 1 - stage)));
  }
  cuts.push_back(layers);
  if (count_of_cards == 1) return cut_at(cards, cuts);

  const auto fullness = [&](const std::vector<int>& tried) {
    const MemoryPlan memory = count(cut_at(cards, tried), traits_.chunk_tokens);
    std::vector<double> shares(count_of_cards);
    for (int stage = 0; stage < count_of_cards; stage++)
      shares[stage] = static_cast<double>(needed_bytes(memory, stage, context)) / size_of(cards[stage]);
    std::ranges::sort(shares, std::greater());
    return shares;
  };
  std::vector<double> best = fullness(cuts);
  for (bool moved = true; std::exchange(moved, false);) {
    for (int stage = 1; stage < count_of_cards; stage++) {
      for (const int step : {-1, 1}) {
        std::vector<int> tried = cuts;
        const int cut = tried[stage] += step;
        if (cut <= cuts[stage - 1] || cut >= cuts[stage + 1] || cut > last_cut) continue;
        if (std::vector<double> now = fullness(tried); now < best) best = std::move(now), cuts = tried, moved = true;
      }
    }
  }
  return cut_at(cards, cuts);
}

// A longer chunk must not take more than an eighth of what the weights leave, nor the room for the context.
MemoryPlan Planner::resident(const Placement& placement, int context) const {
  const auto is_cramped = [&](const CardLoad& load) {
    return load.weights.matrices + load.weights.vectors + 8 * load.activation_bytes > free_bytes(load);
  };
  for (int chunk = has_experts_ ? traits_.chunk_tokens_with_experts : traits_.chunk_tokens;; chunk /= 2) {
    MemoryPlan memory = count(placement, chunk);
    if (chunk <= traits_.chunk_tokens || (std::ranges::none_of(memory.loads, is_cramped) && fits(memory, context)))
      return memory;
  }
}

// Gives the stage's spilled layers as many frames as fit, the same number in each.
void Planner::fill_frames(MemoryPlan& memory, size_t stage) const {
  const auto [card, first, end] = memory.loads[stage].stage;
  const auto set_frames = [&, first = first, end = end](size_t frames) {
    Placement placement = memory.placement;
    for (int layer = first; layer < end; layer++) {
      std::optional<int>& own = placement.layers[layer].frames;
      if (own) own = static_cast<int>(std::min<size_t>(frames, networks_.target->parts().weights.experts_in(layer)));
    }
    memory = count(std::move(placement), memory.chunk_tokens);
  };
  set_frames(0);
  const size_t each = memory.loads[stage].weights.frame_in_each_layer;
  if (each == 0 || !fits(memory, stage, least_context_)) return;
  size_t frames = (free_bytes(memory.loads[stage]) - needed_bytes(memory, stage, least_context_)) / each;
  for (set_frames(frames); !fits(memory, stage, least_context_);) set_frames(--frames);
}

// Experts leave first, since a token reads few of them. Dense blocks follow, from the last layer down.
void Planner::spill_stage(MemoryPlan& memory, size_t stage) const {
  if (fits(memory, stage, least_context_)) return;
  const Weights& weights = networks_.target->parts().weights;
  const Stage own = memory.loads[stage].stage;
  Placement placement = memory.placement;
  for (int layer = own.first_layer; layer < own.end_layer; layer++) {
    if (weights.experts_in(layer) > 0) placement.layers[layer].frames = 0;
  }
  memory = count(placement, memory.chunk_tokens);
  for (int layer = own.end_layer - 1; layer >= own.first_layer && !fits(memory, stage, least_context_); layer--) {
    placement.layers[layer].dense_on_host = weights.has_dense(layer);
    memory = count(placement, memory.chunk_tokens);
  }
  fill_frames(memory, stage);
}

// A layer with frames keeps all its experts on the host too. So while that is too full, the cards take turns to hold
// their lowest such layer whole, at the cost of frames in the others.
void Planner::relieve_host(MemoryPlan& memory) const {
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t stage = 0; stage < memory.loads.size() && memory.host_bytes() > host_allowance(memory); stage++) {
      MemoryPlan tried = memory;
      const Stage own = memory.loads[stage].stage;
      const auto layers = std::span(tried.placement.layers).subspan(own.first_layer, own.end_layer - own.first_layer);
      const auto lowest =
          std::ranges::find_if(layers, [](const LayerPlace& place) { return place.frames.has_value(); });
      if (lowest == layers.end()) continue;
      lowest->frames.reset();
      fill_frames(tried, stage);
      if (fits(tried, stage, least_context_)) memory = std::move(tried), moved = true;
    }
  }
}

// If nothing fits, it gives the placement that came nearest.
MemoryPlan Planner::spilled(Placement placement) const {
  placement.embedding_on_host |= !networks_.target->has_tied_head();
  if (MemoryPlan memory = resident(placement, least_context_); fits(memory, least_context_)) return memory;
  const auto spill = [&](MemoryPlan memory) {
    for (size_t stage = 0; stage < memory.loads.size(); stage++) spill_stage(memory, stage);
    relieve_host(memory);
    return memory;
  };
  const MemoryPlan shortest = count(placement, traits_.chunk_tokens);
  for (int chunk = has_experts_ ? kSpilledChunk : 0; chunk > traits_.chunk_tokens; chunk /= 2) {
    MemoryPlan memory = count(placement, chunk);
    if (!affords_chunk(memory, shortest)) continue;
    memory = spill(std::move(memory));
    if (fits(memory, least_context_) && std::ranges::none_of(memory.placement.layers, &LayerPlace::dense_on_host))
      return memory;
  }
  return spill(shortest);
}

// A longer chunk takes activations, and KV in every window. That may cost an eighth of a card, or of the user's budget.
bool Planner::affords_chunk(const MemoryPlan& memory, const MemoryPlan& shortest) const {
  const size_t growth = memory.kv.least_bytes(wanted_context_) - shortest.kv.least_bytes(wanted_context_);
  const size_t least = memory.kv.least_bytes(least_context_) + memory.state_bytes();
  if (options_.kv_bytes > 0 && std::max(8 * growth, least) > options_.kv_bytes) return false;
  return std::ranges::all_of(memory.loads, [&](const CardLoad& load) {
    return 8 * (load.activation_bytes + growth / memory.loads.size()) <= free_bytes(load);
  });
}

std::optional<MemoryPlan> Planner::on_fewest_cards(int context) const {
  for (int cards = 1; cards <= usable_cards(); cards++) {
    MemoryPlan memory = resident(split(cards, context), context);
    if (fits(memory, context)) return memory;
  }
  return std::nullopt;
}

bool Planner::wants_another_card() const {
  if (options_.placement)
    return std::ranges::max(options_.placement->layers, {}, &LayerPlace::card).card >= std::ssize(machine_.cards);
  return !traits_.shares_host_memory && !on_fewest_cards(options_.spreads ? wanted_context_ : least_context_);
}

// A card may be too small to be of use, so each way is also tried without the smallest ones.
MemoryPlan Planner::place() const {
  if (options_.placement) {
    MemoryPlan memory = resident(*options_.placement, least_context_);
    if (!fits(memory, least_context_)) refuse(memory, nullptr);
    return memory;
  }
  if (std::optional<MemoryPlan> memory = on_fewest_cards(options_.spreads ? wanted_context_ : least_context_))
    return std::move(*memory);
  std::vector<MemoryPlan> whole, with_spill;
  for (int cards = usable_cards(); cards > 0; cards--) {
    whole.push_back(resident(split(cards, least_context_), least_context_));
    if (fits(whole.back(), least_context_)) return whole.back();
  }
  if (traits_.shares_host_memory || !options_.spills) refuse(whole.front(), nullptr);
  for (const MemoryPlan& memory : whole) {
    with_spill.push_back(spilled(memory.placement));
    if (fits(with_spill.back(), least_context_)) return with_spill.back();
  }
  refuse(whole.front(), &with_spill.front());
}

// A card gives nine tenths of its room. Main memory is shared with the user's other programs, so there the cache takes
// half, or more for one full context.
size_t Planner::default_kv_bytes(const MemoryPlan& memory, int least_context) const {
  const auto room = [&](const CardLoad& load, int context) {
    return free_bytes(load) -
           std::min(free_bytes(load), memory.bytes_without_kv(load, context) + memory.page_table_bytes());
  };
  const auto all_room = [&](int context) {
    size_t bytes = 0;
    for (const CardLoad& load : memory.loads) bytes += room(load, context);
    return bytes;
  };
  const int context = memory.kv.longest_context(all_room(least_context), wanted_context_);
  size_t least = least_kv(memory, least_context).budget, most = all_room(context) / 10 * 9;
  if (traits_.shares_host_memory) {
    const size_t full_context = memory.kv.least_bytes(wanted_context_) + memory.state_bytes();
    return std::max(least, std::min(std::max(full_context, all_room(context) / 2), most));
  }
  // A page spans the cards, so the first of them to fill up sets the budget.
  while (least < most) {
    const size_t middle = most - (most - least) / 2;
    const KvShares shares = memory.spend(middle, least_context, wanted_context_);
    const auto holds = [&](const CardLoad& load) {
      return memory.kv_bytes(load, shares) <= room(load, context) / 10 * 9;
    };
    std::ranges::all_of(memory.loads, holds) ? least = middle : most = middle - 1;
  }
  return least;
}

void Planner::refuse(const MemoryPlan& whole, const MemoryPlan* with_spill) const {
  const auto on_cards = [&](const MemoryPlan& memory) {
    size_t bytes = 0;
    for (size_t stage = 0; stage < memory.loads.size(); stage++) bytes += needed_bytes(memory, stage, least_context_);
    return format_bytes(bytes);
  };
  size_t weights = 0, free = 0;
  std::string devices;
  for (const CardLoad& load : whole.loads) {
    weights += load.weights.matrices + load.weights.vectors, free += free_bytes(load);
    devices += (devices.empty() ? "" : " and ") + machine_.cards[load.stage.card].profile->description();
  }
  const KvShares kv = least_kv(whole, least_context_);
  std::string message = "the model does not fit in memory on " + devices + ": it needs " + on_cards(whole) + " (" +
                        format_bytes(weights) + " of weights, " + format_bytes(kv.budget) + " of KV for " +
                        std::to_string(std::min(kv.context, options_.kv_bytes > 0 ? kv.context : least_context_)) +
                        " tokens";
  if (whole.shared_snapshot_bytes() > 0)
    message += ", " + format_bytes(whole.shared_snapshot_bytes()) + " for --snapshot-memory";
  message += "), and " + format_bytes(free) + " is free";
  const MemoryPlan& nearest = with_spill != nullptr ? *with_spill : whole;
  const bool lacks_host = nearest.host_bytes() > host_allowance(nearest);
  if (with_spill != nullptr || lacks_host) {
    message += ". With weights in host memory it needs " + on_cards(nearest) + " on the GPU and " +
               format_bytes(nearest.host_bytes()) + " on the host, where " + format_bytes(host_allowance(nearest)) +
               " can be pinned";
  }
  message += ". Try a smaller quant";
  if (lacks_host) message += ", more free main memory";
  if (!options_.spills && !traits_.shares_host_memory) message += ", leaving out --no-spill";
  if (options_.kv_type != KvType::kQ8_0 && options_.kv_bytes == 0) message += ", --kv-type q8_0";
  if (!traits_.shares_host_memory && weights < machine_.main_memory) message += ", --device cpu";
  throw std::runtime_error(message + " or a lower " + (options_.kv_bytes > 0 ? "--kv-memory" : "--max-context"));
}

ModelPlan Planner::plan() const {
  MemoryPlan memory = place();
  // Cards that were taken for the whole context give it, even from their last tenth.
  const int least = options_.spreads && fits(memory, wanted_context_) ? wanted_context_ : least_context_;
  KvShares kv = options_.kv_bytes > 0 ? least_kv(memory, least)
                                      : memory.spend(default_kv_bytes(memory, least), least, wanted_context_);
  std::vector<std::string> notes;
  const int trained = networks_.target->trained_context();
  if (kv.context < wanted_context_) {
    notes.push_back("the context is cut from " + std::to_string(wanted_context_) + " to " + std::to_string(kv.context) +
                    " tokens: all of it would need " + format_bytes(memory.kv.least_bytes(wanted_context_)) +
                    " of KV memory");
  } else if (kv.context > trained) {
    notes.push_back("the model was trained for " + std::to_string(trained) + " tokens, and may write poorly past them");
  }
  return {std::move(memory), std::move(kv), std::move(notes)};
}

}  // namespace rekindle
