// What the two devices that compute in main memory share: the plain reference, and the tuned CPU back end.
#pragma once
#include <cmath>
#include <vector>

#include "device/device.h"
#include "host/mapped_memory.h"
#include "host/thread_pool.h"

namespace rekindle {

inline constexpr int kLargestHostHead = 512;

class HostFloats final : public Floats {
 public:
  HostFloats(int rows, int width)
      : Floats(rows, width),
        stride(width + kRowPadding),
        memory_(sizeof(float) * rows * stride, pages_of(sizeof(float) * rows * stride)) {}

  [[nodiscard]] float* row(int index) const { return memory_.data<float>() + static_cast<size_t>(index) * stride; }
  void write(int first_row, std::span<const float> values) override;
  void read(int first_row, std::span<float> values) const override;
  void copy_rows(int first_row, const Floats& from, int from_row, int count) override;

  const int stride;  // from one row to the next

 private:
  // Most widths are multiples of a large power of two, and rows that far apart would share a few sets of each cache.
  static constexpr int kRowPadding = 16;

  // A product writes a little to every row, which on small pages would miss the TLB each time.
  static MappedMemory::Pages pages_of(size_t bytes) {
    return bytes >= size_t{2} << 20 ? MappedMemory::Pages::kHuge : MappedMemory::Pages::kSmall;
  }

  MappedMemory memory_;
};

// Stays as floats until a product knows which rounding its weights want.
struct HostOperand final : Operand {
  HostOperand(int rows, int width) : floats(rows, width) {}
  HostFloats floats;
};

inline const HostFloats& host(const Floats& floats) { return static_cast<const HostFloats&>(floats); }
inline const HostFloats& host(const Operand& operand) { return static_cast<const HostOperand&>(operand).floats; }

inline auto plus_times(float scale, float sum_scale = 1) {
  return [=](float total, float value) { return (total + value * scale) * sum_scale; };
}

inline uint16_t* halves(std::byte* bytes) { return reinterpret_cast<uint16_t*>(bytes); }

// One position's key or value of one head, where it lies in a page.
struct HostKvVector {
  void write(const float* values) const;
  void read(float* out) const;

  KvType type;
  int size;
  std::byte* first;
  uint16_t* scales;  // with kQ8_0
  ptrdiff_t stride;  // in elements, of the scales too
};

class HostKvStore final : public KvStore {
 public:
  HostKvStore(const KvShape& shape, int pages)
      : shape(shape), memory_(shape.page_bytes() * pages, MappedMemory::Pages::kHuge) {}

  // One head in a page: keys[head_size][kPageTokens], then values[kPageTokens][head_size]. With kQ8_0 both are bytes,
  // and each is followed by its scales: [head_size / kKvBlock][kPageTokens] and [kPageTokens][head_size / kKvBlock].
  [[nodiscard]] std::byte* keys(PageId page, int layer, int head) const {
    const size_t index = (static_cast<size_t>(page) * shape.layers + layer) * shape.kv_heads + head;
    return memory_.data() + index * 2 * shape.head_bytes();
  }
  [[nodiscard]] std::byte* values(PageId page, int layer, int head) const {
    return keys(page, layer, head) + shape.head_bytes();
  }
  [[nodiscard]] HostKvVector key(PageId page, int layer, int head, int slot) const;
  [[nodiscard]] HostKvVector value(PageId page, int layer, int head, int slot) const;
  void copy_page(PageId from, PageId to) override;
  [[nodiscard]] size_t page_bytes() const override { return shape.page_bytes(); }
  void read_page(PageId page, std::byte* out) const override;
  void write_page(PageId page, const std::byte* bytes) override;

  const KvShape shape;

 private:
  MappedMemory memory_;
};

inline const HostKvStore& host(const KvLayer& kv) { return static_cast<const HostKvStore&>(kv.store); }

struct HostRope final : Rope {
  explicit HostRope(RopeSpec spec) : spec(std::move(spec)) {}
  // Writes the cosine of every pair, then the sines.
  void angles(const RopePosition& position, float* out) const;
  void rotate(float* head, const float* angles) const;
  const RopeSpec spec;
};

inline void grow_queries(const QueryGrowth& growth, int position, std::span<float> queries) {
  const int periods = position / growth.period;
  if (growth.rate == 0 || periods == 0) return;
  const float factor = 1 + growth.rate * std::log(static_cast<float>(1 + periods));
  for (float& value : queries) value *= factor;
}

class HostDevice : public Device {
 public:
  HostDevice(std::string kernels, int threads) : kernels_(std::move(kernels)), pool_(threads), samplers_(threads) {}

  // As in "cpu (avx2, 2 threads)".
  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::string arithmetic_id() const override { return "cpu (" + kernels_; }
  [[nodiscard]] DeviceTraits traits() const override;
  [[nodiscard]] size_t free_bytes() const override;
  [[nodiscard]] size_t patch_store_bytes(const PatchShape& shape) const override;
  using Device::supports;
  [[nodiscard]] Support supports(const KvShape& shape) const override;
  [[nodiscard]] Support supports(const DeltaShape& shape) const override;
  std::unique_ptr<Floats> make_floats(int rows, int width) override;
  std::unique_ptr<Operand> make_operand(int rows, int width, std::span<const WeightType> readers) override;
  std::unique_ptr<Rope> make_rope(const RopeSpec& spec, int positions) override;
  std::unique_ptr<KvStore> make_kv_store(const KvShape& shape, int pages) override;
  std::unique_ptr<Program> make_program(const BatchLimits& limits, std::function<void()> operations) override;
  void join(const Floats& left, const Floats& right, Operand& output) override;
  void convolve(const ConvolveOp& op) override;
  void add(const AddOp& op) override;
  void tap(const TapOp& op) override;
  void cap_logits(Floats& logits, float scale, float cap) override;
  std::vector<Sample> sample(const Floats& logits, std::span<const SampleRequest> requests) override;
  [[nodiscard]] const ThreadPool::Tally& tally() const { return pool_.tally(); }

 protected:
  virtual void begin(const Batch& batch) { batch_ = &batch; }
  [[nodiscard]] const Batch& batch() const { return *batch_; }
  [[nodiscard]] int count(RowSet rows) const;
  // The row of the batch that gives row `index` of the results.
  [[nodiscard]] int source_row(RowSet rows, int index) const;
  ThreadPool& pool() { return pool_; }

 private:
  class HostProgram;

  std::string kernels_;
  ThreadPool pool_;
  std::vector<HostSampler> samplers_;
  const Batch* batch_ = nullptr;
};

}  // namespace rekindle
