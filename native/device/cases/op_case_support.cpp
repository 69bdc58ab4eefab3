#include "device/cases/op_case_support.h"

#include <cstring>
#include <stdexcept>

namespace rekindle::cases {

std::unique_ptr<Floats> floats_of(Device& device, int rows, const std::vector<float>& values) {
  auto floats = device.make_floats(rows, static_cast<int>(values.size()) / rows);
  floats->write(0, values);
  return floats;
}

Results read_rows(const Floats& floats, int first_row, int rows) {
  Results values(static_cast<size_t>(rows) * floats.width);
  floats.read(first_row, values);
  return values;
}

void require_same_bits(std::span<const float> a, std::span<const float> b, const std::string& change) {
  if (std::memcmp(a.data(), b.data(), a.size_bytes()) != 0) throw std::runtime_error("its bits change with " + change);
}

void run_rows(Device& device, std::vector<Token> tokens, std::vector<int> scored,
              const std::function<void()>& operations) {
  const int rows = static_cast<int>(tokens.size());
  const std::vector<PageId> pages(pages_for(rows), 0);
  const Batch batch{std::move(tokens), {{0, rows, 0, {pages}}}, std::move(scored)};
  device.make_program({rows, rows, 1, rows, 1}, {})->run_once(batch, operations);
}

}  // namespace rekindle::cases
