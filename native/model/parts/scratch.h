// The activations of a network. Blocks that ask for the same role and width share one buffer, as they run in turn.
#pragma once
#include <list>
#include <map>
#include <set>

#include "device/device.h"
#include "model/parts/later.h"
#include "model/parts/mirror.h"

namespace rekindle {

// The input of some matmuls. A device lays it out for the weight types that read it.
struct Input {
  int width;
  std::set<WeightType> readers{};
  std::unique_ptr<Operand> operand{};
};

class Scratch {
 public:
  Later<Floats> floats(const std::string& role, int width, RowSet rows = RowSet::kAll);
  // For a draft: any layer of the target may write them.
  Later<Floats> shared_floats(const std::string& role, int width);
  Input& input(const std::string& role, int width, RowSet rows = RowSet::kAll);

  // Room to sort rows by expert. Its inputs collect the weight types, and get no operand of their own.
  struct Experts {
    ExpertShape shape;
    Input input{shape.width}, gated{shape.expert_width};
    std::unique_ptr<ExpertSpace> space{};
  };
  Experts& experts(const ExpertShape& shape);
  [[nodiscard]] bool has_experts() const { return !experts_.empty(); }

  // Only the main card has scored rows. The others have a `mirror`.
  [[nodiscard]] size_t bytes(const DeviceProfile& device, const BatchLimits& limits, bool is_main,
                             bool has_several_cards) const;
  void allocate(Device& device, const BatchLimits& limits, Mirror* mirror, bool has_several_cards);

 private:
  struct Key {
    std::string role;
    int width;
    RowSet rows;
    bool is_shared = false;

    auto operator<=>(const Key&) const = default;
    [[nodiscard]] int count(const BatchLimits& limits) const {
      return rows == RowSet::kAll ? limits.rows : limits.scored_rows;
    }
  };

  std::map<Key, std::unique_ptr<Floats>> floats_;
  std::map<Key, Input> inputs_;
  std::list<Experts> experts_;
};

}  // namespace rekindle
