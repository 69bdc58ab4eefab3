#include "device/cuda/spill.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/matrix.h"

namespace rekindle::cuda {
namespace {

// More than a CPU's caches hold.
constexpr size_t kSampledBytes = size_t{256} << 20;
constexpr int kManyTokens = 16;
// The card idles for about this long in the two calls that start the twin and wait for it.
constexpr double kHostCallSeconds = 100e-6;

PinnedMemory zeroed_on_host(size_t bytes) {
  PinnedMemory memory(bytes);
  std::memset(memory.as(), 0, bytes);
  return memory;
}

size_t bytes_of_rows(const Matrix& matrix, int rows) {
  return ceil_div(rows, kTileRows) * strip_bytes(matrix.type, matrix.columns);
}

FetchSource first_rows(const Matrix& matrix, int rows) {
  return {reinterpret_cast<const uint4*>(tiles_of(matrix)),
          static_cast<int>(bytes_of_rows(matrix, rows) / sizeof(uint4))};
}

// As many of the first rows as are whole strips within these bytes.
int rows_within(const Matrix& matrix, size_t bytes) {
  return static_cast<int>(std::min<size_t>(matrix.rows, bytes / bytes_of_rows(matrix, 1) * kTileRows));
}

// `work` returns the bytes that it has read.
template <class Work>
double rate_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  const auto bytes = static_cast<double>(work());
  return bytes / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Spill::Spill(const Stream& stream, const Card& card, const ModelNeeds& needs, int twin_threads,
             std::optional<float> fixed_share)
    : stream_(stream),
      card_(card),
      fixed_share_(fixed_share),
      pool_(std::max(twin_threads, 1)),
      staging_(needs.staging_bytes),
      admissions_(sizeof(Admissions)),
      totals_(sizeof(TrafficCounts)),
      published_(zeroed_on_host(sizeof(TrafficCounts))) {
  stream.zero(totals_.as(), totals_.size());
  if (twin_threads == 0) return;
  twin_.emplace(pool_);
  coarse_ = zeroed_on_host(input_bytes(InputForm::kCoarse, kMaxTwinRows, needs.spilled_inputs));
  fine_ = zeroed_on_host(input_bytes(InputForm::kFine, kMaxTwinRows, needs.spilled_inputs));
  results_ = PinnedMemory(sizeof(float) * kMaxTwinRows * needs.spilled_outputs);
  // An expert's result has at least 32 values.
  choices_ = PinnedMemory(results_.size() / 32);
}

void Spill::note_matrix(const Matrix& matrix) {
  if (sampled_bytes_ >= kSampledBytes) return;
  samples_.push_back(&matrix);
  sampled_bytes_ += std::min(bytes_of_rows(matrix, matrix.rows), staging_.size());
}

double Spill::time_bus() const {
  const auto fetch_all = [&] {
    size_t bytes = 0;
    for (const Matrix* matrix : samples_) {
      const int rows = rows_within(*matrix, std::min(staging_.size(), kSampledBytes));
      fetch({.sources = {first_rows(*matrix, rows)}, .to = staging_.as()});
      bytes += bytes_of_rows(*matrix, rows);
    }
    stream_.wait();
    return bytes;
  };
  // The first launch also loads the kernel, and wakes the bus.
  return std::max(rate_of(fetch_all), rate_of(fetch_all));
}

double Spill::time_twin(int tokens) {
  const TwinInput zeros{coarse_.as<CoarseInput>(), fine_.as<FineInput>(), tokens};
  const int most_rows = static_cast<int>(results_.size() / sizeof(float) / tokens) / kTileRows * kTileRows;
  return rate_of([&] {
    size_t bytes = 0;
    for (const Matrix* matrix : samples_) {
      if (!Twin::runs(matrix->type) || input_bytes(InputForm::kFine, tokens, matrix->columns) > fine_.size()) continue;
      const int rows = std::min(rows_within(*matrix, kSampledBytes), most_rows);
      const TwinJob job = DenseJob{
          {TwinMatrix{host_tiles_of(*matrix), matrix->type, rows, matrix->columns}}, zeros, results_.as<float>()};
      twin_->start(job), twin_->wait();
      bytes += bytes_of_rows(*matrix, rows);
    }
    return bytes;
  });
}

double Spill::measure_rates() {
  rates_.bus = time_bus();
  if (twin_ && !fixed_share_) {
    rates_.arithmetic = kManyTokens * time_twin(kManyTokens);
    rates_.memory = time_twin(1);
    timed_bytes_ = twin_->read_bytes();
  }
  samples_.clear(), sampled_bytes_ = kSampledBytes;
  stream_.zero(totals_.as(), totals_.size());
  *published_.as<TrafficCounts>() = {};
  return rates_.bus;
}

Traffic Spill::traffic() const {
  const auto read = [](uint64_t& count) { return std::atomic_ref(count).load(std::memory_order_relaxed); };
  TrafficCounts& counts = *published_.as<TrafficCounts>();
  return {read(counts.hits), read(counts.misses), read(counts.fetched_bytes),
          twin_ ? twin_->read_bytes() - timed_bytes_ : 0};
}

// The bus and the CPU read the same memory, so together they are no faster than that. With many tokens the CPU's
// arithmetic is the limit, and the two rates add up.
float Spill::fetched_share(std::span<const Projection> parts, int rows, double tokens, double bytes) const {
  const auto has_twin = [](const Projection& part) { return Twin::runs(part.matrix->type); };
  if (!twin_ || rows > kMaxTwinRows || !std::ranges::all_of(parts, has_twin)) return 1;
  if (fixed_share_) return *fixed_share_;
  if (rates_.memory == 0) return 1;
  const double together = std::min(rates_.memory, rates_.bus + rates_.arithmetic / tokens);
  const double saved_seconds = bytes / rates_.bus - bytes / together;
  return saved_seconds > kHostCallSeconds ? static_cast<float>(rates_.bus / together) : 1;
}

std::byte* Spill::staging(size_t bytes) const {
  require(bytes <= staging_.size(), "weights in host memory are larger than the staging area");
  return staging_.as();
}

void Spill::fetch(FetchArgs args) const {
  args.traffic = traffic_view();
  launch_fetch(stream_, args, card_.multiprocessors);
}

TwinInput Spill::send(const OperandView& input, std::span<const Projection> parts, int rows) const {
  const auto copy = [&]<class Input>(InputForm form, const Input* from, const PinnedMemory& to) -> const Input* {
    if (std::ranges::none_of(parts, [&](const Projection& part) { return input_form(part.matrix->type) == form; }))
      return nullptr;
    const size_t bytes = input_bytes(form, rows, input.blocks * kBlock);
    require(from != nullptr && bytes <= to.size(), "an operand does not suit the weights in host memory");
    launch_copy_page(
        stream_, {reinterpret_cast<const uint4*>(from), to.as<uint4>(), 0, 0, static_cast<int>(bytes / sizeof(uint4))},
        1);
    return to.as<Input>();
  };
  return {copy(InputForm::kCoarse, input.coarse, coarse_), copy(InputForm::kFine, input.fine, fine_), rows};
}

float* Spill::twin_results(size_t count) const {
  require(sizeof(float) * count <= results_.size(), "the CPU's results are larger than their room");
  return results_.as<float>();
}

void Spill::start_twin(const TwinJob& job) {
  using Call = std::pair<Twin*, TwinJob>;
  const Call& kept = *jobs_.emplace(&*twin_, job).first;
  stream_.call([](void* call) { static_cast<Call*>(call)->first->start(static_cast<Call*>(call)->second); },
               const_cast<Call*>(&kept));
}

void Spill::wait_for_twin() {
  stream_.call([](void* twin) { static_cast<Twin*>(twin)->wait(); }, &*twin_);
}

void Spill::multiply(std::span<const Projection> parts, const Operand& input, Floats& output, int rows) {
  require(parts.size() <= kMaxProjections, "a product has too many parts");
  double all_bytes = 0;
  for (const Projection& part : parts) all_bytes += static_cast<double>(bytes_of_rows(*part.matrix, part.matrix->rows));
  const float share = fetched_share(parts, rows, rows, all_bytes);
  std::vector<FetchedPart> fetched;
  FetchArgs copies{.to = staging_.as()};
  DenseJob job{};
  size_t bytes = 0, cpu_parts = 0;
  int cpu_width = 0;
  for (const Projection& part : parts) {
    const Matrix& matrix = *part.matrix;
    const int strips = static_cast<int>(std::ceil(share * static_cast<float>(ceil_div(matrix.rows, kTileRows))));
    const int own = std::min(strips * kTileRows, matrix.rows);
    const std::byte* rest = host_tiles_of(matrix) + bytes_of_rows(matrix, own);
    copies.sources[fetched.size()] = first_rows(matrix, own);
    fetched.push_back({staging(bytes + bytes_of_rows(matrix, own)) + bytes, 0, own});
    bytes += bytes_of_rows(matrix, own), cpu_width += matrix.rows - own;
    if (own < matrix.rows) job.parts[cpu_parts++] = {rest, matrix.type, matrix.rows - own, matrix.columns};
  }
  if (cpu_width > 0) {
    job.input = send(view_of(input, rows, parts.front().matrix->columns), parts, rows);
    job.output = twin_results(static_cast<size_t>(rows) * cpu_width);
    start_twin(job);
  }
  if (bytes > 0) fetch(copies);
  cuda::multiply(stream_, card_.switches, parts, input, output, {rows}, fetched);
  if (cpu_width == 0) return;

  wait_for_twin();
  const float* from = job.output;
  float* to = rows_of(output, rows, output.width);
  for (size_t index = 0; index < parts.size(); index++) {
    const int all = parts[index].matrix->rows, own = fetched[index].rows;
    const float* bias = optional_rows_of(parts[index].bias, 1, all);
    if (own < all)
      launch_collect(stream_, {from, to + own, all - own, cpu_width, output.width, bias ? bias + own : nullptr}, rows);
    from += all - own, to += all;
  }
}

}  // namespace rekindle::cuda
