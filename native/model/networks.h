// A model and its draft, built from their specs with no device and no weight.
#pragma once
#include "model/assistant.h"
#include "model/load_options.h"

namespace rekindle {

struct Networks {
  // `spec` is a ModelSpec of models/spec.ts.
  Networks(const Value& spec, const LoadOptions& options);

  std::unique_ptr<Decoder> target;
  std::unique_ptr<Network> draft;        // a Decoder, a Dflash or an Mtp; may be null
  Decoder* draft_layers = nullptr;       // within it
  std::unique_ptr<Assistant> assistant;  // if that Decoder is the layers of one
};

}  // namespace rekindle
