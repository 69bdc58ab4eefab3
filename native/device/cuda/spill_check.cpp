#include "device/cuda/spill_check.h"

#include <array>
#include <cstring>

#include "device/host_access.h"
#include "device/weights/random_weights.h"

namespace rekindle::cuda {
namespace {

constexpr int kRows = 3, kExperts = 3, kExpertWidth = 256;
// Nine tiles make groups of unlike lengths.
constexpr int kDenseColumns = 9 * 256;
constexpr std::array kRoutings{Routing{kExperts, kExperts}, Routing{kExperts, kExperts, false, {1, 1.7F}},
                               Routing{kExperts, kExperts, false, {}, Activation::kGelu}};

std::unique_ptr<Floats> random_rows(Device& device, int rows, int width) {
  std::unique_ptr<Floats> floats = device.make_floats(rows, width);
  floats->write(0, random_floats(static_cast<size_t>(rows) * width, width));
  return floats;
}

// The results of a product and of experts of each kind, one after another.
std::vector<float> results_of(Device& device, WeightType type, bool on_host) {
  HostAccess& host = *device.host_access();
  uint64_t seed = 0;
  const auto load = [&](int rows, int columns) {
    const MatrixSource source = random_matrix(type, rows, columns, ++seed, 0.1F);
    return on_host ? host.load_host_matrix(source) : device.load_matrix(source);
  };
  const std::array readers{type};
  const auto program = device.make_program({kRows, 0, 1, kRows, 0}, {});
  std::vector<float> results;
  const auto run = [&](int columns, int outputs, const std::function<void(const Operand&, Floats&)>& operation) {
    const auto values = random_rows(device, kRows, columns), gain = random_rows(device, 1, columns);
    const auto input = device.make_operand(kRows, columns, readers);
    const auto output = device.make_floats(kRows, outputs);
    program->run_once({std::vector<Token>(kRows), {{0, kRows, 0, {}}}, {}}, [&] {
      device.norm({*values, nullptr, *gain, 1e-5F, *input});
      operation(*input, *output);
    });
    results.resize(results.size() + static_cast<size_t>(kRows) * outputs);
    output->read(0, std::span(results).last(static_cast<size_t>(kRows) * outputs));
  };

  const auto dense = load(32, kDenseColumns);
  run(kDenseColumns, dense->rows, [&](const Operand& input, Floats& output) {
    device.matmul({std::array{Projection{dense.get(), nullptr}}, input, output});
  });
  const auto matrix = load(kExperts * kExpertWidth, kExpertWidth);
  const auto bias = random_rows(device, 1, matrix->rows), scores = random_rows(device, kRows, kExperts);
  const Projection part{matrix.get(), bias.get()};
  const auto cache = on_host ? host.make_expert_cache(part, part, part, kExperts, 1) : nullptr;
  for (const Routing& routing : kRoutings) {
    const auto space = device.make_expert_space({routing, kExpertWidth, kExpertWidth}, kRows, readers, readers);
    run(kExpertWidth, kExpertWidth, [&](const Operand& input, Floats& output) {
      device.experts({*scores, input, part, part, part, *space, output, nullptr, cache.get()});
    });
  }
  return results;
}

}  // namespace

std::optional<WeightType> find_spill_difference(Device& device, const std::set<WeightType>& types) {
  device.prepare_for({.sampled_rows = 0,
                      .staging_bytes = sizeof(float) * 3 * kExperts * kExpertWidth * kExpertWidth,
                      .spilled_inputs = kDenseColumns,
                      .spilled_outputs = kExperts * kExpertWidth,
                      .spilled_types = types});
  for (const WeightType type : types) {
    const std::vector<float> card = results_of(device, type, false), spilled = results_of(device, type, true);
    if (std::memcmp(card.data(), spilled.data(), sizeof(float) * card.size()) != 0) return type;
  }
  return std::nullopt;
}

}  // namespace rekindle::cuda
