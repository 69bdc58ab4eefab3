#include "device/cuda/sampler.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "device/cuda/kernels/sample.h"

namespace rekindle::cuda {
namespace {

// Each row of a launch needs scratch space of twice its logits.
constexpr int kRowsPerLaunch = 32;

// Growing waits for the device, so it should be rare.
size_t roomy(size_t bytes) { return std::bit_ceil(std::max<size_t>(bytes, 4096)); }

}  // namespace

void Sampler::upload(std::span<const SampleRequest> requests) {
  size_t end = requests.size() * sizeof(SampleRow), bytes = end;
  for (const SampleRequest& request : requests) bytes += request.adjustments.size_bytes() + request.mask.size_bytes();
  reserve(requests_, roomy(bytes));
  std::byte* staged = staging_.acquire(roomy(bytes));

  // Returns where the items will lie on the device.
  const auto append = [&]<class T>(std::span<const T> items) -> const T* {
    if (items.empty()) return nullptr;
    std::memcpy(staged + end, items.data(), items.size_bytes());
    end += items.size_bytes();
    return reinterpret_cast<const T*>(requests_.as() + end - items.size_bytes());
  };
  for (size_t i = 0; i < requests.size(); i++) {
    const SampleRequest& request = requests[i];
    reinterpret_cast<SampleRow*>(staged)[i] = {
        .noise_key = noise_key(request.seed, request.position),
        .adjustments = append(request.adjustments),
        .mask = append(request.mask),
        .adjustment_count = static_cast<int>(request.adjustments.size()),
        .token_count = request.token_count,
        .temperature = request.temperature,
        .top_k = request.top_k,
        .top_p = request.top_p,
        .min_p = request.min_p,
        .forced = request.forced,
        .alternatives = std::min(request.alternatives, request.token_count),
    };
  }
  staging_.upload(stream_, requests_.as(), bytes);
}

std::vector<Sample> Sampler::sample(const CudaFloats& logits, std::span<const SampleRequest> requests) {
  const int rows = static_cast<int>(requests.size());
  if (rows == 0) return {};
  require(rows <= logits.rows, "there are more requests than rows of logits");
  for (const SampleRequest& request : requests) {
    require(request.token_count > 0 && request.token_count <= logits.width && request.forced < request.token_count &&
                request.alternatives <= kMaxAlternatives &&
                (request.mask.empty() || std::ssize(request.mask) * 32 >= request.token_count),
            "a sampling request does not fit the logits");
  }
  const size_t scratch = static_cast<size_t>(std::min(logits.rows, kRowsPerLaunch)) * logits.width;
  const size_t result_bytes = requests.size() * sizeof(SampleResult);
  reserve(adjusted_, scratch * sizeof(float));
  reserve(shortlists_, scratch * sizeof(Token));
  reserve(results_, roomy(result_bytes));
  reserve(downloaded_, roomy(result_bytes));
  upload(requests);

  for (int first = 0; first < rows; first += kRowsPerLaunch) {
    const SampleArgs args{logits.row(first),
                          adjusted_.as<float>(),
                          shortlists_.as<Token>(),
                          requests_.as<SampleRow>() + first,
                          results_.as<SampleResult>() + first,
                          logits.width};
    launch_sample(stream_, args, std::min(rows - first, kRowsPerLaunch));
  }
  stream_.download(downloaded_.as(), results_.as(), result_bytes);
  stream_.wait();

  std::vector<Sample> samples(rows);
  for (int i = 0; i < rows; i++) {
    const SampleResult& result = downloaded_.as<SampleResult>()[i];
    const int count = result.chosen.token < 0 ? 0 : std::clamp(requests[i].alternatives, 0, requests[i].token_count);
    samples[i] = {result.chosen, {result.alternatives, result.alternatives + count}};
  }
  return samples;
}

}  // namespace rekindle::cuda
