// What the files of the table of cases share.
#pragma once
#include <array>

#include "device/cases/op_cases.h"
#include "device/weights/random_weights.h"

namespace rekindle::cases {

using Results = std::vector<float>;

// Where an input may fall on the other side of a step of the 8-bit rounding.
constexpr double kRoundedTolerance = 6e-3;

std::unique_ptr<Floats> floats_of(Device& device, int rows, const std::vector<float>& values);
Results read_rows(const Floats& floats, int first_row, int rows);
// Compares as many as `a` holds.
void require_same_bits(std::span<const float> a, std::span<const float> b, const std::string& change);
// As one sequence, from position 0.
void run_rows(Device& device, std::vector<Token> tokens, std::vector<int> scored,
              const std::function<void()>& operations);

// An operand can only be seen through a product.
class Viewer {
 public:
  Viewer(Device& device, int rows, int width, WeightType type)
      : device_(device),
        matrix_(device.load_matrix(random_matrix(type, 48, width, 5, 0.1F))),
        operand_(device.make_operand(rows, width, std::array{type})),
        output_(device.make_floats(rows, 48)) {}

  Operand& operand() { return *operand_; }
  void project(RowSet rows = RowSet::kAll) {
    device_.matmul({std::array{Projection{matrix_.get(), nullptr}}, *operand_, *output_, rows});
  }
  [[nodiscard]] Results read(int first_row, int rows) const { return read_rows(*output_, first_row, rows); }

 private:
  Device& device_;
  std::unique_ptr<Matrix> matrix_;
  std::unique_ptr<Operand> operand_;
  std::unique_ptr<Floats> output_;
};

void add_attention_cases(std::vector<OpCase>& cases, bool thorough);
void add_delta_net_cases(std::vector<OpCase>& cases, bool thorough);
void add_expert_cases(std::vector<OpCase>& cases, bool thorough);

}  // namespace rekindle::cases
