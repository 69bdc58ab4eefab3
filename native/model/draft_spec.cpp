#include "model/draft_spec.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace rekindle {
namespace {

constexpr int kLongestBlock = 64;

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(std::string("the draft cannot run: ") + problem);
}

}  // namespace

void DraftSpec::validate(const ModelSpec& target) const {
  network.validate();
  if (!dflash) return;
  const int width = target.width();
  require(network.width() == width && network.vocabulary() == target.vocabulary() && !network.head,
          "it does not share the target's embedding and head");
  require(!network.gates_attention(), "its attention has a gate");
  require(!dflash->taps.empty() &&
              std::ranges::all_of(dflash->taps, [&](int tap) { return tap >= 0 && tap < std::ssize(target.layers); }),
          "a tap is not a layer of the target");
  require(dflash->context.rows == width && dflash->context.columns == width * std::ssize(dflash->taps) &&
              dflash->context_norm.rows == 1 && dflash->context_norm.columns == width,
          "its context projection does not fit the taps");
  require(dflash->mask_token >= 0 && dflash->mask_token < target.vocabulary(), "its mask id has no embedding");
  require(dflash->block_length <= kLongestBlock && dflash->guesses > 0 && dflash->guesses < dflash->block_length,
          "its block has more than 64 rows, or fewer than its guesses need");
  for (const LayerSpec& layer : network.layers)
    require(layer.window == 0 || layer.window >= dflash->block_length, "its window is shorter than its block");
}

std::vector<MatrixSource> DraftSpec::tensors() const {
  std::vector<MatrixSource> all = network.tensors();
  if (dflash) all.front() = dflash->context;
  return all;
}

}  // namespace rekindle
