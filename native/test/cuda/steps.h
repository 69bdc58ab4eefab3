// Drives a tiny network by hand, with batches that the scheduler does not make yet, such as drafts.
#pragma once
#include <cstring>
#include <vector>

#include "model/load.h"
#include "test/harness.h"
#include "test/random_model.h"

namespace rekindle::test {

using Logits = std::vector<std::vector<float>>;

inline bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), sizeof(float) * a.size()) == 0;
}

// Three sequences of fixed tokens, on a network with a sliding layer and a full one.
class Stepper {
 public:
  static constexpr int kSequences = 3;
  static constexpr int kContext = 320;
  static constexpr int kVocabulary = 100;

  explicit Stepper(bool graphs)
      : device_(open_test_device(2, graphs)),
        model_(load_model(*device_, random_model({2, 64, 96, 4, 1, 64, kVocabulary, kContext, 40, true}, "Q8_0"),
                          {.kv_bytes = size_t{8} << 20})) {
    for (int sequence = 0; sequence < kSequences; sequence++) {
      tokens_.push_back(random_tokens(kContext, kVocabulary, sequence));
      for (int index = 0; index < pages_for(kContext); index++) {
        tables_[sequence].push_back(index * kSequences + sequence);
      }
    }
  }

  // The next rows of each sequence.
  Batch next(const std::vector<int>& rows, bool scored) {
    Batch batch;
    for (size_t s = 0; s < rows.size(); s++) {
      if (rows[s] == 0) continue;
      batch.segments.push_back({static_cast<int>(batch.tokens.size()), rows[s], done_[s], {tables_[s], tables_[s]}});
      for (int i = 0; i < rows[s]; i++) {
        if (scored) batch.scored_rows.push_back(static_cast<int>(batch.tokens.size()));
        batch.tokens.push_back(tokens_[s][done_[s]++]);
      }
    }
    return batch;
  }

  // It does not wait for the device.
  void read(const std::vector<int>& rows) { network().forward(next(rows, false)); }

  // Adds each row's logits to its sequence's.
  void score(const std::vector<int>& rows, Logits& logits) {
    network().forward(next(rows, true));
    logits.resize(kSequences);
    for (int s = 0, row = 0; s < std::ssize(rows); s++) {
      for (int i = 0; i < rows[s]; i++) {
        for (const float logit : network().logits(row++)) logits[s].push_back(logit);
      }
    }
  }

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] Network& network() const { return *model_.network; }

 private:
  std::unique_ptr<Device> device_;
  LoadedModel model_;
  std::vector<std::vector<Token>> tokens_;
  std::vector<PageId> tables_[kSequences];
  int done_[kSequences] = {};
};

}  // namespace rekindle::test
