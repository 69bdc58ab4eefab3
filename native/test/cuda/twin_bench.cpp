// Times the card's twin on weights that come from memory. It needs no GPU.
//
// rekindle_twin_bench [--kernels avx2] [--weights Q4_K,Q6_K] [--threads N] [--rounds 5] [--mib 512]
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <sstream>

#include "device/cuda/repack.h"
#include "device/cuda/twin/kernels.h"
#include "device/cuda/twin/twin.h"
#include "device/weights/random_weights.h"
#include "host/bandwidth.h"
#include "host/machine.h"
#include "host/mapped_memory.h"
#include "test/goals.h"

namespace rekindle::test {
namespace {

using namespace cuda;

// A dense job is a square matrix of Llama 8B. The experts are those of Qwen3 Coder 30B.
constexpr int kDenseWidth = 4096, kWidth = 2048, kExpertWidth = 768, kUsed = 8, kTokens = 8;

class TwinBench {
 public:
  TwinBench(const TwinKernels& kernels, int threads, size_t bytes)
      : bytes_(bytes), memory_(bytes, MappedMemory::Pages::kHuge), pool_(threads), twin_(pool_, kernels) {
    for (CoarseInput& tile : coarse_) randomize(tile.codes), std::ranges::fill(tile.scale, 0.01F);
    for (FineInput& tile : fine_) {
      randomize(tile.codes);
      for (auto& scales : tile.scales) std::ranges::fill(scales, 0.01F);
    }
  }

  // With copies of one strip. A tile is as good in any place of any matrix.
  void fill(WeightType type) {
    type_ = type;
    std::vector<std::byte> rows(kTileRows * row_bytes(type, kDenseWidth));
    // FP4 is in no file, and its blocks are laid out like those of Q4_1.
    random_matrix(type == WeightType::FP4 ? WeightType::Q4_1 : type, kTileRows, kDenseWidth, 1, 0.02F)
        .read(0, kTileRows, rows.data());
    repack_strip(type, rows.data(), kTileRows, kDenseWidth, memory_.data());
    const size_t strip = strip_bytes(type, kDenseWidth);
    for (size_t at = strip; at + strip <= bytes_; at += strip) std::memcpy(memory_.data() + at, memory_.data(), strip);
  }

  // Bytes a second, over jobs that read all of the memory once.
  double dense(int tokens) {
    const size_t size = matrix_bytes(kDenseWidth, kDenseWidth);
    return rate(bytes_ / size, [&](size_t i) -> TwinJob {
      return DenseJob{
          {TwinMatrix{memory_.data() + i * size, type_, kDenseWidth, kDenseWidth}}, input(tokens), output_.data()};
    });
  }

  // Each job has kUsed experts from anywhere in the memory, and all of its tokens choose them.
  double experts(int tokens) {
    const size_t size = matrix_bytes(kExpertWidth, kWidth);
    std::vector<int> order(bytes_ / size / 3), choices(tokens * kUsed);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    const auto matrix = [&](int index, int rows, int columns) {
      return TwinMatrix{memory_.data() + index * order.size() * size, type_, rows, columns};
    };
    return rate(order.size() / kUsed, [&](size_t i) -> TwinJob {
      for (size_t choice = 0; choice < choices.size(); choice++) choices[choice] = order[i * kUsed + choice % kUsed];
      return ExpertsJob{matrix(0, kExpertWidth, kWidth),
                        matrix(1, kExpertWidth, kWidth),
                        matrix(2, kWidth, kExpertWidth),
                        input(tokens),
                        kUsed,
                        Activation::kSilu,
                        {},
                        choices.data(),
                        output_.data()};
    });
  }

 private:
  void randomize(uint4 (&codes)[4][32]) {
    for (size_t i = 0; i < sizeof codes; i++)
      reinterpret_cast<int8_t*>(codes)[i] = static_cast<int8_t>(random_() % 255 - 127);
  }
  [[nodiscard]] size_t matrix_bytes(int rows, int columns) const {
    return rows / kTileRows * strip_bytes(type_, columns);
  }
  [[nodiscard]] TwinInput input(int tokens) const { return {coarse_.data(), fine_.data(), tokens}; }

  template <class MakeJob>
  double rate(size_t jobs, const MakeJob& make_job) {
    const uint64_t before = twin_.read_bytes();
    const auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < jobs; i++) {
      const TwinJob job = make_job(i);
      twin_.start(job), twin_.wait();
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (!std::isfinite(output_[0])) throw std::runtime_error("a job failed");
    return static_cast<double>(twin_.read_bytes() - before) / time.count();
  }

  size_t bytes_;
  MappedMemory memory_;
  ThreadPool pool_;
  Twin twin_;
  WeightType type_{};
  std::mt19937 random_{1};  // NOLINT(cert-msc*): the same weights in every run
  std::vector<CoarseInput> coarse_ = std::vector<CoarseInput>(kDenseWidth / kBlock);
  std::vector<FineInput> fine_ = std::vector<FineInput>(kDenseWidth / kBlock);
  std::vector<float> output_ = std::vector<float>(size_t{kTokens} * kUsed * kWidth);
};

const TwinKernels& kernels_named(const std::string& name) {
  std::string names;
  for (const TwinKernels* kernels : supported_twin_kernels()) {
    if (name.empty() || name == kernels->name) return *kernels;
    names += std::string(" ") + kernels->name;
  }
  throw std::runtime_error("--kernels is " + name + ", but this CPU runs:" + names);
}

void run(std::span<char*> arguments) {
  std::map<std::string, std::string> flags{{"--kernels", ""},
                                           {"--weights", ""},
                                           {"--threads", std::to_string(default_threads())},
                                           {"--rounds", "5"},
                                           {"--mib", "512"}};
  for (size_t i = 1; i < arguments.size(); i += 2) {
    if (!flags.contains(arguments[i]) || i + 1 == arguments.size())
      throw std::runtime_error(std::string(arguments[i]) + " is not a flag, or has no value");
    flags[arguments[i]] = arguments[i + 1];
  }
  const TwinKernels& kernels = kernels_named(flags["--kernels"]);
  const int threads = std::stoi(flags["--threads"]), rounds = std::stoi(flags["--rounds"]),
            mib = std::stoi(flags["--mib"]);
  if (threads < 1 || rounds < 1 || mib < 64) throw std::runtime_error("it needs a thread, a round and 64 MiB");
  std::vector<WeightType> types;
  std::istringstream names(flags["--weights"]);
  for (std::string name; std::getline(names, name, ',');) types.push_back(weight_type_named(name));
  for (const WeightTypeInfo& type : kWeightTypes) {
    if (flags["--weights"].empty() && kernels.multiply_for(type.type) != nullptr) types.push_back(type.type);
  }
  TwinBench bench(kernels, threads, static_cast<size_t>(mib) << 20);
  BandwidthProbe probe(threads);
  std::printf("%s on %d threads. GB/s of weights, and their share of the bandwidth, as medians of %d rounds\n",
              kernels.name, threads, rounds);
  std::printf("%-8s %9s %12s %12s %16s %18s\n", "type", "bandwidth", "dense", "experts", "dense, 8 tokens",
              "experts, 8 tokens");
  for (const WeightType type : types) {
    if (kernels.multiply_for(type) == nullptr) throw std::runtime_error(std::string(info(type).name) + " has no twin");
    bench.fill(type);
    std::vector<double> bandwidths, dense, experts, dense_shares, expert_shares;
    for (int round = 0; round < rounds; round++) {
      dense.push_back(bench.dense(1)), bandwidths.push_back(probe.measure()), experts.push_back(bench.experts(1));
      dense_shares.push_back(dense.back() / bandwidths.back()),
          expert_shares.push_back(experts.back() / bandwidths.back());
    }
    std::printf("%-8s %9.1f %7.1f %3.0f%% %7.1f %3.0f%% %16.1f %18.1f\n", std::string(info(type).name).c_str(),
                median(bandwidths) / 1e9, median(dense) / 1e9, 100 * median(dense_shares), median(experts) / 1e9,
                100 * median(expert_shares), bench.dense(kTokens) / 1e9, bench.experts(kTokens) / 1e9);
  }
}

}  // namespace
}  // namespace rekindle::test

int main(int count, char** arguments) {
  try {
    rekindle::test::run({arguments, static_cast<size_t>(count)});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rekindle_twin_bench: %s\n", error.what());
    return 1;
  }
}
