#include "device/cuda/sampler.h"

#include <algorithm>
#include <cstring>

#include "device/cuda/kernels/sample.h"

namespace rekindle::cuda {

void Sampler::reserve_for(int rows, int width) {
  stream_.select();
  reserve(adjusted_, sampled_values(rows, width) * sizeof(float));
  reserve(shortlists_, sampled_values(rows, width) * sizeof(Token));
  reserve(results_, sizeof(SampleResult) * rows);
  reserve(downloaded_, results_.size());
  reserve(requests_, sample_request_bytes(width));
  staging_.acquire(requests_.size());
}

int Sampler::rows_that_fit(std::span<const SampleRequest> requests) const {
  int rows = 0;
  for (size_t bytes = 0; rows < std::min<ptrdiff_t>(std::ssize(requests), kSampledRowsPerLaunch); rows++) {
    bytes += sizeof(SampleRow) + requests[rows].adjustments.size_bytes() + requests[rows].mask.size_bytes();
    if (bytes > requests_.size()) break;
  }
  require(rows > 0, "a sampling request has more adjustments than there are tokens");
  return rows;
}

void Sampler::upload(std::span<const SampleRequest> requests) {
  size_t end = requests.size() * sizeof(SampleRow);
  std::byte* staged = staging_.acquire(requests_.size());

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
  staging_.upload(stream_, requests_.as(), end);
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
  reserve_for(logits.rows, logits.width);
  for (int first = 0, count = 0; first < rows; first += count) {
    count = rows_that_fit(requests.subspan(first));
    upload(requests.subspan(first, count));
    launch_sample(stream_,
                  {logits.row(first), adjusted_.as<float>(), shortlists_.as<Token>(), requests_.as<SampleRow>(),
                   results_.as<SampleResult>() + first, logits.width},
                  count);
  }
  stream_.download(downloaded_.as(), results_.as(), sizeof(SampleResult) * rows);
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
