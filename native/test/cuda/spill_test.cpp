// Weights in host memory give the bits of weights on the card.
#include "device/host_access.h"
#include "device/weights/random_weights.h"
#include "test/cuda/placed.h"
#include "test/random_traffic.h"

namespace rekindle::test {
namespace {

void check_every_cache(const TinyModel& model) {
  const Logits resident = converse_briefly(*start_placed(model, model.on_one_card(), 1));
  const std::optional<Routing>& routing = model.shape.routing;
  for (const int frames : routing ? std::vector{0, 1, routing->used, routing->experts - 1} : std::vector{0}) {
    for (const float share : {1.F, 0.4F}) {
      for (const bool graphs : {true, false}) {
        const auto runtime = start_placed(model, model.spilled(frames), share, graphs);
        CHECK(same_bits(converse_briefly(*runtime), resident));
        const Traffic traffic = runtime->stats().traffic.value_or(Traffic{});
        CHECK(traffic.fetched_bytes > 0 && (traffic.hits > 0) == (frames > 0) && (traffic.misses > 0) == !!routing);
        CHECK((traffic.cpu_bytes > 0) == (share < 1 && cuda_has_twin(WeightType::Q8_0)) || frames > 2);
      }
    }
  }
  check_restored(model, model.spilled(1), {model.on_one_card(), model.spilled(3)});
}

// The rule of the cache, written plainly: a list of frames from the least recently used.
class PlainLru {
 public:
  explicit PlainLru(int frames) {
    for (int frame = 0; frame < frames; frame++) frames_.push_back({frame, frame, 0});
  }

  void use(const std::set<int>& experts, bool fills) {
    now_++;
    std::vector<int> missed;
    for (const int expert : experts) {
      const auto found = std::ranges::find(frames_, expert, &Frame::expert);
      if (found == frames_.end()) missed.push_back(expert);
      if (found != frames_.end() && fills) found->used = now_;
    }
    hits += experts.size() - missed.size(), misses += missed.size();
    std::ranges::sort(frames_, {}, [](const Frame& frame) { return std::pair(frame.used, frame.index); });
    for (size_t i = 0; fills && i < std::min(missed.size(), frames_.size()) && frames_[i].used < now_; i++)
      frames_[i].expert = missed[i], frames_[i].used = now_;
  }

  uint64_t hits = 0, misses = 0;

 private:
  struct Frame {
    int index, expert, used;
  };
  std::vector<Frame> frames_;
  int now_ = 0;
};

// One layer of experts, on the card and in host memory, whose routing the test chooses.
class RoutedLayer {
 public:
  static constexpr int kExperts = 40, kUsed = 3, kWidth = 32, kRows = 70;
  static constexpr size_t kExpertBytes = size_t{3} * kWidth * 256 / 32 * 34;

  RoutedLayer(int frames, float share) : device_(open_cuda_device({.threads = 2, .fetched_share = share})) {
    const std::array readers{WeightType::Q8_0};
    device_->prepare_for({.staging_bytes = kExperts * kExpertBytes,
                          .spilled_inputs = kWidth,
                          .spilled_outputs = kUsed * kWidth,
                          .spilled_types = {readers[0]}});
    for (int part = 0; part < 3; part++) {
      const MatrixSource source = random_matrix(readers[0], kExperts * kWidth, kWidth, part, 0.2F);
      on_card_[part] = device_->load_matrix(source), on_host_[part] = host().load_host_matrix(source);
    }
    cache_ = host().make_expert_cache({on_host_[0].get()}, {on_host_[1].get()}, {on_host_[2].get()}, kExperts, frames);
    space_ = device_->make_expert_space({{kExperts, kUsed}, kWidth, kWidth}, kRows, readers, readers);
    input_ = device_->make_operand(kRows, kWidth, readers);
    values_->write(0, random_floats(size_t{kRows} * kWidth, 1)), gain_->write(0, random_floats(kWidth, 2));
    program_ = device_->make_program({kRows, kRows, 1, kRows, 0}, [this] {
      device_->norm({*values_, nullptr, *gain_, 1e-5F, *input_});
      run(on_card_, *expected_, nullptr), run(on_host_, *actual_, cache_.get());
    });
  }

  // Returns the experts that the rows have used. Low ones are the likelier, so some stay cached.
  std::set<int> step(int rows, Dice& dice) {
    std::vector<float> scores(static_cast<size_t>(rows) * kExperts);
    std::set<int> used;
    Batch batch{std::vector<Token>(rows), {{0, rows, 0, {}}}, {}};
    for (int row = 0; row < rows; row++) {
      std::set<int> own;
      while (own.size() < kUsed) own.insert(dice.below(1 + dice.below(kExperts)));
      for (const int expert : own) scores[row * kExperts + expert] = 1, used.insert(expert);
      batch.scored_rows.push_back(row);
    }
    scores_->write(0, scores);
    program_->run(batch);
    std::vector<float> expected(static_cast<size_t>(rows) * kWidth), actual(expected.size());
    expected_->read(0, expected), actual_->read(0, actual);
    CHECK(same_bits(actual, expected) && std::isfinite(actual[0]));
    return used;
  }

  [[nodiscard]] HostAccess& host() const { return *device_->host_access(); }
  [[nodiscard]] int64_t graphs() const { return device_->graph_captures(); }

 private:
  using Matrices = std::array<std::unique_ptr<Matrix>, 3>;

  void run(const Matrices& m, Floats& output, ExpertCache* cache) {
    device_->experts({*scores_, *input_, {m[0].get()}, {m[1].get()}, {m[2].get()}, *space_, output, nullptr, cache});
  }

  std::unique_ptr<Device> device_;
  Matrices on_card_, on_host_;
  std::unique_ptr<Floats> values_ = device_->make_floats(kRows, kWidth), gain_ = device_->make_floats(1, kWidth),
                          scores_ = device_->make_floats(kRows, kExperts),
                          expected_ = device_->make_floats(kRows, kWidth),
                          actual_ = device_->make_floats(kRows, kWidth);
  std::unique_ptr<Operand> input_;
  std::unique_ptr<ExpertSpace> space_;
  std::unique_ptr<ExpertCache> cache_;
  std::unique_ptr<Program> program_;
};

int rows_of_step(int step) { return step == 12 ? RoutedLayer::kRows : std::array{1, 1, 3, 1, 7}[step % 5]; }

}  // namespace

TEST(cuda_spilled_dense_model_keeps_its_bits) { check_every_cache(tiny_dense()); }
TEST(cuda_spilled_gpt_oss_keeps_its_bits) { check_every_cache(tiny_gpt_oss()); }
TEST(cuda_spilled_hybrid_keeps_its_bits) { check_every_cache(tiny_hybrid()); }
TEST(cuda_spilled_gemma_keeps_its_bits) { check_every_cache(tiny_gemma()); }

TEST(cuda_spilled_floats_are_always_fetched) {
  TinyModel model = tiny_gpt_oss();
  model.spec = random_model(model.shape, "BF16");
  const auto runtime = start_placed(model, model.spilled(1), 0);
  CHECK(same_bits(converse_briefly(*runtime), converse_briefly(*start_placed(model, model.on_one_card(), 1))));
  CHECK(runtime->stats().traffic.value_or(Traffic{.cpu_bytes = 1}).cpu_bytes == 0);
}

TEST(cuda_expert_cache_is_a_plain_lru) {
  for (const int frames : {0, 1, RoutedLayer::kUsed, 11, RoutedLayer::kExperts - 1}) {
    for_each_seed(1, [&](Dice& dice) {
      RoutedLayer layer(frames, 1);
      PlainLru lru(frames);
      for (int step = 0; step < 30; step++) {
        lru.use(layer.step(rows_of_step(step), dice), rows_of_step(step) <= 64);
        const Traffic traffic = layer.host().traffic();
        CHECK(traffic.hits == lru.hits && traffic.misses == lru.misses);
        CHECK(traffic.fetched_bytes == lru.misses * RoutedLayer::kExpertBytes);
      }
      // One for each number of rows, whatever the routing.
      CHECK(layer.graphs() == 3);
    });
  }
}

TEST(cuda_expert_cache_leaves_the_cpu_what_it_does_not_fetch) {
  if (!cuda_has_twin(WeightType::Q8_0)) skip("this CPU has no twin");
  for_each_seed(2, [](Dice& dice) {
    RoutedLayer layer(11, 0.3F);
    for (int step = 0; step < 20; step++) layer.step(rows_of_step(step), dice);
    const Traffic traffic = layer.host().traffic();
    CHECK(traffic.fetched_bytes + traffic.cpu_bytes == traffic.misses * RoutedLayer::kExpertBytes);
    CHECK(traffic.hits > 0 && traffic.cpu_bytes > traffic.fetched_bytes);
  });
}

}  // namespace rekindle::test
