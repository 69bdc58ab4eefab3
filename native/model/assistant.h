// An assistant: a few layers that attend to the target's KV, and have none of their own. They draft a token for each
// pass, from the embedding of the token before it and a hidden row as wide as the target's.
#pragma once
#include "model/decoder.h"

namespace rekindle {

class Assistant {
 public:
  // `layers` has borrowed the target's KV. Neither of the two may have been loaded.
  Assistant(const Field& spec, Decoder& layers, Decoder& target);
  void attach(Device& device) { device_ = &device; }

  // Where a row's hidden row comes from.
  struct Origin {
    int slot;  // below the limit of scored rows. It receives the hidden row for the next pass
    // For a draft's first token, a `Decoder::row_before_head` of the target's last batch. Otherwise the slot has it.
    std::optional<int> target_row;
  };
  // Each segment is one scored row, at the last position that the target holds.
  void forward(const Batch& batch, std::span<const Origin> origins);

  Decoder& layers;
  const Decoder& target;

 private:
  Device* device_ = nullptr;
  Input& joined_;
  Linear projection_;
  Later<Floats> target_rows_, own_rows_;  // the hidden rows of the last passes
  Later<Floats> slots_, embedded_, hidden_;
};

}  // namespace rekindle
