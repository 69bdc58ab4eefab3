// What a card with memory of its own can do with the host's: keep weights there, and pass rows on to other cards.
#pragma once
#include <cstdint>
#include <memory>

#include "device/delta_net.h"
#include "device/ops.h"

namespace rekindle {

// Since the model was loaded.
struct Traffic {
  uint64_t hits = 0;  // experts that a step used and found on the card
  uint64_t misses = 0;
  uint64_t fetched_bytes = 0;
  uint64_t cpu_bytes = 0;  // of weights that the CPU multiplied in the card's place

  Traffic& operator+=(const Traffic& other) {
    hits += other.hits, misses += other.misses, fetched_bytes += other.fetched_bytes, cpu_bytes += other.cpu_bytes;
    return *this;
  }
};

// None of it changes a bit of any result.
class HostAccess : public Resource {
 public:
  // For `embed`, on any card.
  virtual std::unique_ptr<Matrix> load_host_table(const MatrixSource& source) = 0;
  // For products on this card, within the `ModelNeeds` that it was prepared for.
  virtual std::unique_ptr<Matrix> load_host_matrix(const MatrixSource& source) = 0;
  // For an `ExpertsOp` whose matrices are in host memory. It keeps this many experts on the card, at first the lowest.
  virtual std::unique_ptr<ExpertCache> make_expert_cache(Projection gate, Projection up, Projection down, int experts,
                                                         int frames) = 0;
  // After the weights. Times the bus and the CPU, which then share the work by their rates. Returns the bus's bytes a
  // second, or 0 if nothing is spilled.
  virtual double measure_rates() = 0;
  // As of the last step that has ended. It does not wait.
  [[nodiscard]] virtual Traffic traffic() const = 0;

  // Operations of any card may use them.
  virtual std::unique_ptr<Floats> make_shared_floats(int rows, int width) = 0;
  // An operation, on the rows of the batch.
  virtual void copy(const Floats& from, Floats& to) = 0;
  // Outside a program. What this card is given from now on starts after all that the other has been given.
  virtual void follow(HostAccess& other) = 0;
  // A store with the running states of only these layers. Its snapshots have all layers, and lie in those of `sibling`
  // if there is one.
  virtual std::unique_ptr<StateStore> make_state_part(const StateShape& shape, StateCounts counts, int first_layer,
                                                      int layers, const StateStore* sibling) = 0;
};

}  // namespace rekindle
