// The whole engine on random weights, on whichever device the command line names.
#include <cmath>
#include <cstring>

#include "device/reference_device.h"
#include "test/harness.h"
#include "test/random_model.h"

namespace rekindle::test {
namespace {

struct Setup {
  int threads = 2;
  int chunk_tokens = 0;
  bool graphs = true;
  size_t kv_bytes = size_t{16} << 20;
};

std::unique_ptr<Runtime> start(const ModelSpec& spec, const Setup& setup, std::unique_ptr<Device> device = nullptr) {
  return std::make_unique<Runtime>(
      OpenedDevice{device ? std::move(device) : open_test_device(setup.threads, setup.graphs)}, spec,
      RuntimeOptions{{}, {setup.kv_bytes, 0, setup.chunk_tokens}, {spec.vocabulary() - 3}});
}

Request sampled(std::vector<Token> prompt, int max_tokens) {
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens,
          .sampling = {.temperature = 1, .top_p = 0.9F, .seed = 7},
          .return_logits = true};
}

bool same_bits(const Outcome& a, const Outcome& b) {
  const auto same = [](const OutputToken& x, const OutputToken& y) {
    return !x.logits.empty() && std::memcmp(x.logits.data(), y.logits.data(), sizeof(float) * x.logits.size()) == 0;
  };
  return a.ids() == b.ids() && std::equal(a.tokens.begin(), a.tokens.end(), b.tokens.begin(), b.tokens.end(), same);
}

ModelSpec windowed_model() { return random_model({2, 96, 160, 4, 2, 64, 131, 1024, 40, true}, "Q8_0"); }
ModelSpec normed_model() { return random_model({2, 256, 256, 2, 1, 128, 128, 1024, 0, false, true, true}, "Q4_K_M"); }
ModelSpec expert_model() {
  return random_model(
      {2, 64, 32, 2, 1, 64, 131, 1024, 40, true, false, false, 2, true, true, Routing{5, 2, false, {1, 1.7F}}},
      "MXFP4");
}

}  // namespace

TEST(model_agrees_with_the_reference) {
  for (const ModelSpec& spec :
       {windowed_model(), normed_model(), random_model({1, 64, 96, 2, 2, 64, 100, 256}, "F16")}) {
    const Request request{.prompt = random_tokens(70, 90, 1), .score_prompt = true, .return_logits = true};
    const Outcome actual = run_all(start(spec, {})->engine, {request})[0];
    const Outcome expected = run_all(start(spec, {}, open_reference_device(1))->engine, {request})[0];
    CHECK(actual.tokens.size() == 69);
    double error = 0, size = 0;
    for (size_t i = 0; i < actual.tokens.size(); i++) {
      for (int token = 0; token < spec.vocabulary(); token++) {
        error += std::pow(actual.tokens[i].logits[token] - expected.tokens[i].logits[token], 2);
        size += std::pow(expected.tokens[i].logits[token], 2);
      }
    }
    // The reference does not round activations to 8 bits.
    CHECK(std::sqrt(error / size) < (is_float(spec.embedding.type) ? 3e-3 : 4e-2));
  }
}

TEST(model_gives_the_same_bits_however_it_is_run) {
  for (const ModelSpec& spec : {windowed_model(), normed_model(), expert_model()}) {
    const Request request = sampled(random_tokens(253, 120, 2), 6), other = sampled(random_tokens(20, 120, 3), 12);
    const auto runtime = start(spec, {});
    const Outcome cold = run_all(runtime->engine, {request})[0];
    CHECK(cold.tokens.size() == 6 && cold.end.cached_tokens == 0);

    const std::vector<Outcome> warm = run_all(runtime->engine, {other, request, request});
    CHECK(warm[1].end.cached_tokens == 252 && warm[1].end.reuse == ReuseReason::kEqual);
    CHECK(same_bits(cold, warm[1]) && same_bits(cold, warm[2]));

    const std::vector<Outcome> chunked = run_all(start(spec, {3, 37, false})->engine, {other, request});
    CHECK(same_bits(warm[0], chunked[0]) && same_bits(cold, chunked[1]));
  }
}

TEST(model_gives_the_same_bits_after_preemption) {
  const ModelSpec spec = random_model({1, 64, 64, 2, 1, 64, 100, 96}, "Q4_0");
  const std::vector requests{sampled(random_tokens(60, 90, 4), 12), sampled(random_tokens(60, 90, 5), 12)};
  const auto tight = start(spec, {.kv_bytes = 5 * KvShape{1, 1, 64}.page_bytes()});
  const std::vector<Outcome> squeezed = run_all(tight->engine, requests),
                             roomy = run_all(start(spec, {})->engine, requests);
  CHECK(tight->engine.stats().preemptions > 0);
  CHECK(same_bits(squeezed[0], roomy[0]) && same_bits(squeezed[1], roomy[1]));
}

TEST(model_that_does_not_fit_names_the_bytes) {
  ModelSpec spec = random_model(kTinyShape, "Q8_0");
  const std::string error = error_of([&] { start(spec, {.kv_bytes = size_t{1} << 50}); });
  CHECK(error.find("needs 1024.0 TiB") != std::string::npos && error.find("is free") != std::string::npos);
  spec.layers[1].up.weight.rows--;
  CHECK(error_of([&] { start(spec, {}); }).find("layer 1's up is 511 by 256, not 512 by 256") != std::string::npos);
}

TEST(model_with_a_nan_weight_fails_the_request) {
  const auto spoil = [](MatrixSource& vector) {
    vector.read = [](int /*first_row*/, int /*count*/, std::byte* out) { std::memset(out, 0xff, sizeof(float)); };
  };
  ModelSpec dense = random_model({1, 64, 64, 2, 1, 64, 100, 96}, "Q8_0"), routed = expert_model();
  spoil(dense.layers[0].ffn_norm);
  spoil(*routed.layers[0].router->bias);
  for (const ModelSpec& spec : {dense, routed}) {
    CHECK(error_of([&] { run_all(start(spec, {})->engine, {sampled({1, 2, 3}, 2)}); }).find("not a number") !=
          std::string::npos);
  }
}

}  // namespace rekindle::test
