// Where a network's weights lie. No placement changes a bit of any result.
#pragma once
#include <optional>
#include <vector>

namespace rekindle {

struct LayerPlace {
  int card = 0;                 // which has its KV too, and runs it
  bool dense_on_host = false;   // the matrices of its dense feed-forward blocks
  std::optional<int> frames{};  // its experts lie in host memory, and the card caches this many
};

// A run of layers on one card.
struct Stage {
  int card;
  int first_layer;
  int end_layer;
};

// For the parts of a network that belong to no layer.
inline constexpr int kNoLayer = -1;

// A card has at most one run of layers. With several cards the embedding must lie in host memory.
struct Placement {
  std::vector<LayerPlace> layers;
  bool embedding_on_host = false;  // a head that is tied to it keeps a copy on its card
  bool has_split_target = false;   // of a draft

  // It has the last layers, the head, a draft and a tower.
  [[nodiscard]] int main_card() const { return layers.back().card; }
  [[nodiscard]] int card_of(int layer) const { return layer == kNoLayer ? main_card() : layers[layer].card; }
  // What several cards use then lies in host memory.
  [[nodiscard]] bool has_several_cards() const { return has_split_target || layers.front().card != main_card(); }

  [[nodiscard]] std::vector<Stage> stages() const {
    std::vector<Stage> all;
    for (int layer = 0; layer < std::ssize(layers); layer++) {
      if (all.empty() || all.back().card != layers[layer].card) all.push_back({layers[layer].card, layer, layer});
      all.back().end_layer++;
    }
    return all;
  }

  [[nodiscard]] Placement for_draft(size_t draft_layers) const {
    return {std::vector(draft_layers, LayerPlace{main_card()}), false, has_several_cards()};
  }
};

}  // namespace rekindle
