// Sorts a batch's rows by expert, so that those of one expert share one pass over its weights.
#pragma once
#include <vector>

#include "device/cpu/tiled_matrix.h"
#include "device/host/host_device.h"

namespace rekindle::cpu {

class Experts final : public ExpertSpace {
 public:
  Experts(const Kernels& kernels, ThreadPool& pool, const ExpertShape& shape, int rows);

  void run(const ExpertsOp& op, int rows);

 private:
  // One of a row's experts. Its slot is its place once all choices are sorted by expert.
  struct Choice {
    int expert;
    float share;
    int slot;
  };
  struct Slot {
    int row;
    int group;
  };
  // The slots of one expert.
  struct Group {
    int expert;
    int first_slot;
    int slots;
  };
  // A matrix, and the inputs as its type wants them: [group][stretch][slot].
  struct Product {
    Projection part;
    std::byte* inputs;
    int first_column;
  };

  void choose(const float* scores, std::span<Choice> choices) const;
  void sort_by_expert();
  [[nodiscard]] const ProductKernel& kernel_of(const Projection& part) const;
  [[nodiscard]] size_t slot_bytes(const Projection& part) const;
  std::byte* room_for(const Projection& part, std::vector<CacheLine>& buffer) const;
  void prepare(const Product& product, int slot, const float* values) const;
  void multiply(std::span<const Product> products, const HostFloats& output);
  void activate(float* gate_up) const;
  void add_up(std::span<const Choice> choices, float* output) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  HostFloats gate_up_;
  HostFloats results_;
  std::vector<Choice> choices_;
  std::vector<Slot> slots_;
  std::vector<Group> groups_;
  std::array<std::vector<CacheLine>, 2> inputs_;
};

}  // namespace rekindle::cpu
