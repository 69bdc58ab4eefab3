// The whole engine on random weights, on whichever device the command line names.
#include <cmath>
#include <cstring>

#include "device/reference/reference_device.h"
#include "test/harness.h"
#include "test/random_model.h"

namespace rekindle::test {
namespace {

struct Setup {
  int threads = 2;
  int chunk_tokens = 0;
  bool graphs = true;
  size_t kv_bytes = size_t{16} << 20;
  KvType kv_type = KvType::kF16;
  Value draft{};
};

std::unique_ptr<Runtime> start(const Value& spec, const Setup& setup, std::unique_ptr<Device> device = nullptr) {
  return std::make_unique<Runtime>(
      OpenedDevice{device ? std::move(device) : open_test_device(setup.threads, setup.graphs)}, spec,
      RuntimeOptions{.load = {.kv_bytes = setup.kv_bytes,
                              .chunk_tokens = setup.chunk_tokens,
                              .draft = setup.draft,
                              .kv_type = setup.kv_type},
                     .engine = {.token_count = vocabulary_of(spec) - 3,
                                .drafts = {.fixed_length = setup.draft.present() ? 3 : 0}}});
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

// The root mean square of the logits' difference, over that of the expected ones.
double relative_error(const Outcome& actual, const Outcome& expected) {
  double error = 0, size = 0;
  for (size_t i = 0; i < expected.tokens.size(); i++) {
    for (size_t token = 0; token < expected.tokens[i].logits.size(); token++) {
      error += std::pow(actual.tokens.at(i).logits[token] - expected.tokens[i].logits[token], 2);
      size += std::pow(expected.tokens[i].logits[token], 2);
    }
  }
  return std::sqrt(error / size);
}

Value windowed_model() { return random_model({2, 96, 160, 4, 2, 64, 131, 1024, 40, true}, "Q8_0"); }
Value normed_model() { return random_model({2, 256, 256, 2, 1, 128, 128, 1024, 0, false, true, true}, "Q4_K_M"); }
Value expert_model() {
  return random_model(
      {2, 64, 32, 2, 1, 64, 131, 1024, 40, true, false, false, 2, true, true, Routing{5, 2, false, {1, 1.7F}}},
      "MXFP4");
}

Value sharing_model() {
  ModelShape shape{4, 64, 64, 2, 1, 64, 131, 1024, 40};
  shape.global = {.kv_heads = 1, .keys_as_values = true, .shared_layers = 2, .input_width = 32};
  return random_model(shape, "Q8_0");
}

}  // namespace

TEST(model_agrees_with_the_reference) {
  for (const Value& spec : {windowed_model(), normed_model(), random_model({1, 64, 96, 2, 2, 64, 100, 256}, "F16")}) {
    const Request request{.prompt = random_tokens(70, 90, 1), .score_prompt = true, .return_logits = true};
    const Outcome actual = run_all(start(spec, {})->engine, {request})[0];
    const Outcome expected = run_all(start(spec, {}, open_reference_device(1))->engine, {request})[0];
    CHECK(actual.tokens.size() == 69);
    // The reference does not round activations to 8 bits.
    CHECK(relative_error(actual, expected) <
          (is_float(spec.find("embedding")->get_if<MatrixSource>()->type) ? 3e-3 : 4e-2));
  }
}

TEST(model_gives_the_same_bits_however_it_is_run) {
  for (const Value& spec : {windowed_model(), normed_model(), expert_model(), sharing_model()}) {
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

// The post-norm of a layer that a draft taps is not joined with the next norm, which must change no bit either.
TEST(model_with_q8_0_kv_gives_the_same_bits_however_it_is_run) {
  const Value spec = random_model({2, 64, 64, 2, 1, 64, 100, 512, 40, false, true, false, 2, true}, "Q8_0");
  const Request request = sampled(random_tokens(253, 90, 2), 7), other = sampled(random_tokens(20, 90, 3), 9);
  const auto runtime = start(spec, {.kv_type = KvType::kQ8_0});
  const Outcome cold = run_all(runtime->engine, {request})[0];
  const std::vector<Outcome> warm = run_all(runtime->engine, {other, request});
  CHECK(cold.tokens.size() == 7 && warm[1].end.cached_tokens == 252 && same_bits(cold, warm[1]));

  const Value draft = random_dflash(spec, {1, 64, 64, 2, 1, 128, 100, 512}, "Q8_0", {0}, 4);
  const std::vector<Outcome> drafted =
      run_all(start(spec, {.chunk_tokens = 37, .kv_type = KvType::kQ8_0, .draft = draft})->engine, {other, request});
  CHECK(drafted[1].end.drafted_tokens > 0 && same_bits(warm[0], drafted[0]) && same_bits(cold, drafted[1]));
}

TEST(model_with_q8_0_kv_stays_near_f16_in_less_memory) {
  const Value spec = random_model({2, 64, 64, 2, 1, 128, 100, 256}, "F16");
  const Request request{.prompt = random_tokens(40, 90, 1), .score_prompt = true, .return_logits = true};
  const auto halves = start(spec, {.kv_bytes = 17 << 15}),
             bytes = start(spec, {.kv_bytes = 17 << 15, .kv_type = KvType::kQ8_0});
  CHECK(halves->engine.stats().total_pages == 17 && bytes->engine.stats().total_pages == 32);
  const double error = relative_error(run_all(bytes->engine, {request})[0], run_all(halves->engine, {request})[0]);
  CHECK(error > 1e-3 && error < 1.5e-2);
}

TEST(model_with_heads_that_cannot_be_kept_is_refused_before_its_weights_are_read) {
  const auto refusal = [](int head_size, KvType type) {
    Value spec = random_model({1, 64, 64, 2, 1, head_size, 100, 96}, "F16");
    tensor_of(spec, "embedding").read = [](int, int, std::byte*) { throw std::runtime_error("weights were read"); };
    return error_of([&] { start(spec, {.kv_type = type}); });
  };
  CHECK(refusal(48, KvType::kQ8_0)
            .ends_with(is_gpu(*open_test_device()) ? "pass --device cpu"
                                                   : "a multiple of 32, and this one is 48: pass --kv-type f16"));
  CHECK(refusal(528, KvType::kF16).starts_with("the model's attention cannot run: "));
  CHECK(refusal(48, KvType::kF16).ends_with(is_gpu(*open_test_device()) ? "pass --device cpu" : "were read"));
}

TEST(model_gives_the_same_bits_after_preemption) {
  const Value spec = random_model({1, 64, 64, 2, 1, 64, 100, 96}, "Q4_0");
  const std::vector requests{sampled(random_tokens(60, 90, 4), 12), sampled(random_tokens(60, 90, 5), 12)};
  const auto tight = start(spec, {.kv_bytes = 5 * KvShape{1, 1, 64}.page_bytes()});
  const std::vector<Outcome> squeezed = run_all(tight->engine, requests),
                             roomy = run_all(start(spec, {})->engine, requests);
  CHECK(tight->engine.stats().preemptions > 0);
  CHECK(same_bits(squeezed[0], roomy[0]) && same_bits(squeezed[1], roomy[1]));
}

TEST(model_keeps_the_resume_points_that_its_windows_have_room_for) {
  const Value spec = random_model({2, 64, 64, 2, 1, 64, 100, 640, 40}, "Q8_0");
  const std::vector<Token> prompt = random_tokens(600, 90, 1);
  const auto reused_at = [&](size_t pages, int point) {
    const auto runtime = start(spec, {.chunk_tokens = 32, .kv_bytes = pages * KvShape{1, 1, 64}.page_bytes()});
    run_all(runtime->engine,
            {{.prompt = prompt, .max_tokens = 1, .resume_points = {100, 230, 360, 490}, .system_end = 100}});
    std::vector<Token> edited(prompt.begin(), prompt.begin() + point);
    edited.push_back(95);
    return run_all(runtime->engine, {{.prompt = edited, .max_tokens = 1}})[0].end.cached_tokens;
  };
  // One sequence needs 28 pages. Windows get half of the rest, and a resume point takes three. The
  // window of the first one reaches to the end of its last page, at 128.
  CHECK(reused_at(34, 100) == 100 && reused_at(34, 490) == 128);
  CHECK(reused_at(40, 100) == 100 && reused_at(40, 490) == 490 && reused_at(40, 360) == 128);
  CHECK(reused_at(60, 230) == 230);
}

TEST(model_that_does_not_fit_names_the_bytes) {
  Value spec = random_model(kTinyShape, "Q8_0");
  const std::string error = error_of([&] { start(spec, {.kv_bytes = size_t{1} << 50}); });
  CHECK(error.find("needs 1024.0 TiB") != std::string::npos && error.find("is free") != std::string::npos);
}

TEST(model_whose_spec_is_wrong_is_refused_by_the_name_of_the_field) {
  const auto refusal = [](const auto& spoil) {
    Value spec = random_model(kTinyShape, "Q8_0");
    spoil(spec);
    return error_of([&] { start(spec, {}); });
  };
  CHECK(refusal([](Value& spec) { tensor_of(feed_forward_of(spec, 1)["up"]).rows--; }) ==
        "model.layers[1].feedForward[0].up.weight must be 512 by 256, and is 511 by 256");
  CHECK(refusal([](Value& spec) { layer_of(spec, 0)["mixer"]["kind"] = "mamba"; }) ==
        "model.layers[0].mixer.kind must be attention or deltaNet, and not mamba");
  CHECK(refusal([](Value& spec) { layer_of(spec, 0)["mixer"]["softcap"] = 50; }) ==
        "the engine has no use for model.layers[0].mixer.softcap");
  CHECK(refusal([](Value& spec) { spec["finalNorm"] = Value(); }) == "model.finalNorm must be a norm");
}

TEST(model_with_a_nan_weight_fails_the_request) {
  const auto spoil = [](MatrixSource& vector) {
    vector.read = [](int /*first_row*/, int /*count*/, std::byte* out) { std::memset(out, 0xff, sizeof(float)); };
  };
  Value dense = random_model({1, 64, 64, 2, 1, 64, 100, 96}, "Q8_0"), routed = expert_model();
  spoil(tensor_of(layer_of(dense, 0)["ffnNorm"]));
  spoil(tensor_of(feed_forward_of(routed, 0)["router"], "bias"));
  for (const Value& spec : {dense, routed}) {
    CHECK(error_of([&] { run_all(start(spec, {})->engine, {sampled({1, 2, 3}, 2)}); }).find("not a number") !=
          std::string::npos);
  }
  // Rounding a value to 8 bits must not hide it.
  Value biased = random_model({1, 64, 64, 2, 1, 64, 100, 96, 0, true}, "Q8_0");
  spoil(tensor_of(layer_of(biased, 0)["mixer"]["value"], "bias"));
  CHECK(error_of([&] {
          run_all(start(biased, {.kv_type = KvType::kQ8_0})->engine, {sampled({1, 2, 3}, 2)});
        }).find("not a number") != std::string::npos);
}

}  // namespace rekindle::test
