#include "model/networks.h"

#include "model/dflash.h"
#include "model/mtp.h"

namespace rekindle {

Networks::Networks(const Value& spec, const LoadOptions& options)
    : target(std::make_unique<Decoder>(Field(spec, "model"))) {
  if (options.tower) options.tower->validate(target->parts().width);
  if (!options.draft.present()) return;
  const Field own(options.draft, "draft"), dflash = own["dflash"], mtp = own["mtp"], assists = own["assistant"];
  const bool borrows = dflash.present() || (mtp.present() && mtp["borrowsVocabulary"].as<bool>());
  auto layers = std::make_unique<Decoder>(own["network"], borrows ? target.get() : nullptr,
                                          assists.present() ? target.get() : nullptr);
  draft_layers = layers.get();
  if (dflash.present()) {
    draft = std::make_unique<Dflash>(dflash, std::move(layers), *target);
  } else if (mtp.present()) {
    draft = std::make_unique<Mtp>(mtp, std::move(layers), *target);
  } else {
    if (assists.present()) assistant = std::make_unique<Assistant>(assists, *layers, *target);
    draft = std::move(layers);
  }
}

}  // namespace rekindle
