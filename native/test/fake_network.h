// A network without weights. Its logits depend on every slot of KV that it reads, so a wrong page changes them.
#pragma once
#include <functional>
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

  // Runs one sequence with no pages at all.
  class Reader {
   public:
    explicit Reader(const FakeModel& model) : model_(model), stored_(model.layers.size()) {}
    std::vector<float> read(Token token);

   private:
    const FakeModel& model_;
    std::vector<std::vector<uint64_t>> stored_;
  };

  const std::vector<FakeLayer> layers;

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

  const FakeModel model;
  bool contrary = false;  // it names the token after the one that it drew
  int64_t rows_run = 0;
  std::function<void(int rows)> on_forward = [](int /*rows*/) {};

 private:
  uint64_t& slot(size_t layer, const Segment& segment, int position);

  NetworkShape shape_;
  std::vector<std::vector<uint64_t>> stores_;  // for each layer
  std::vector<uint64_t> journal_;              // what each row of the last batch stores in each layer
  std::vector<std::vector<float>> logits_;
  HostSampler sampler_;
};

}  // namespace rekindle::test
