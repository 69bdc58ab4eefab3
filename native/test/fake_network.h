// A network without weights. Its logits depend on every slot of KV that it reads, so a wrong page changes them.
#pragma once
#include <functional>
#include <map>
#include <vector>

#include "model/network.h"

namespace rekindle::test {

inline constexpr int kFakeVocabulary = 24;

struct FakeLayer {
  int window;
  int group;
};

// A position's state starts from its token. Each layer stores it, then folds in the stored states that it sees.
class FakeModel {
 public:
  // Mostly the token decides what follows, so text repeats. `quirk` changes the choices that the state makes.
  explicit FakeModel(std::vector<FakeLayer> layers, uint64_t quirk = 0) : layers(std::move(layers)), quirk_(quirk) {}

  [[nodiscard]] std::vector<float> logits(Token token, uint64_t state) const;

  // What a recurrent layer in front of the others makes of a position's state: a running hash of all tokens.
  [[nodiscard]] uint64_t recur(uint64_t& memory, uint64_t state) const;

  // Runs one sequence with no pages at all.
  class Reader {
   public:
    explicit Reader(const FakeModel& model) : model_(model), stored_(model.layers.size()) {}
    std::vector<float> read(Token token);

   private:
    const FakeModel& model_;
    std::vector<std::vector<uint64_t>> stored_;
    uint64_t memory_ = 0;
  };

  const std::vector<FakeLayer> layers;
  bool is_hybrid = false;

 private:
  uint64_t quirk_;
};

// Throws on a batch that breaks the limits or names a page that is not there.
// A row reaches its page only when it is committed, so a missing commit changes later logits.
class FakeNetwork : public Network {
 public:
  FakeNetwork(FakeModel model, NetworkShape shape);

  [[nodiscard]] const NetworkShape& shape() const override { return shape_; }
  void forward(const Batch& batch) override;
  void commit(const Segment& kept) override;
  std::vector<Sample> sample(std::span<const SampleRequest> requests) override;
  std::vector<float> logits(int row) override { return logits_.at(row); }
  void copy_page(int group, PageId from, PageId to) override;
  [[nodiscard]] size_t page_bytes(int group) const override;
  void read_page(int group, PageId page, std::byte* out) override;
  void write_page(int group, PageId page, const std::byte* bytes) override;
  void clear_state(StateId id) override { running(id) = {}; }
  void copy_state(StateId from, StateId to) override { states_.at(to) = states_.at(from); }
  std::span<std::byte> snapshot_bytes(StateId id) override;

  const FakeModel model;
  bool contrary = false;  // it names the token after the one that it drew
  int64_t rows_run = 0;
  std::function<void(int rows)> on_forward = [](int /*rows*/) {};

 private:
  struct State {
    uint64_t memory = 0;
    int64_t position = 0;
    std::array<uint64_t, 126> padding{};  // so that an allowance of a fifth of a state is many bytes
  };

  State& running(StateId id);
  uint64_t recur(const Segment& segment, int row, State& state, uint64_t input);
  uint64_t& slot(size_t layer, const Segment& segment, int position);

  NetworkShape shape_;
  std::vector<std::vector<uint64_t>> stores_;  // for each layer
  std::vector<uint64_t> journal_;              // what each row of the last batch stores in each layer
  std::vector<State> states_;
  std::map<int, State> tentative_;  // after each row of the journal
  std::vector<std::vector<float>> logits_;
  HostSampler sampler_;
};

}  // namespace rekindle::test
