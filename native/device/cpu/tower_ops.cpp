#include "device/cpu/tower_ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "device/host/host_tower_ops.h"

namespace rekindle::cpu {
namespace {

// Either GELU is x * sigmoid(x * slope(x * x)). For the tanh form that is an identity.
float tanh_slope(float square) { return 1.59576912F + 0.0713548163F * square; }

// A fit up to |x| = 6, beyond which the sigmoid is flat. It puts the exact GELU within 2e-7.
float erf_slope(float square) {
  const float s = square < 36 ? square : 36;
  const float high = ((2.84524136e-9F * s - 2.35229879e-7F) * s + 7.46654637e-6F) * s - 1.07317155e-4F;
  return ((high * s - 7.59866918e-5F) * s + 7.26808814e-2F) * s + 1.59576388F;
}

class CpuTowerOps final : public HostTowerOps {
 public:
  CpuTowerOps(const Kernels& kernels, ThreadPool& pool) : HostTowerOps(pool), kernels_(kernels) {}

  void attend(const AttendPatchesOp& op) override {
    const auto& store = static_cast<const HostPatchStore&>(op.store);
    std::vector<PageId> pages(pages_for(op.slots));
    std::iota(pages.begin(), pages.end(), 0);
    const int height = kernels_.query_rows(store.pages.shape.head_size), blocks = divide_up(op.rows, height);
    pool().for_each(store.shape.heads * blocks, [&](int task, int /*thread*/) {
      const int first = task % blocks * height;
      attend_block(op, pages, task / blocks, {first, std::min(height, op.rows - first)});
    });
  }

 private:
  template <float (*kSlope)(float)>
  void gelu_with(const float* values, int count, float* out) const {
    constexpr int kRun = 512;
    std::array<float, kRun> gates, inverses;
    for (int first = 0; first < count; first += kRun) {
      const int run = std::min(kRun, count - first);
      for (int i = 0; i < run; i++) {
        const float x = values[first + i], slope = kSlope(x * x);
        gates[i] = x * slope, inverses[i] = 1 / slope;
      }
      kernels_.swiglu(gates.data(), inverses.data(), run, out + first);
    }
  }

  void gelu(const float* values, int count, TowerActivation activation, float* out) const override {
    if (activation == TowerActivation::kGelu) return gelu_with<erf_slope>(values, count, out);
    gelu_with<tanh_slope>(values, count, out);
  }

  void to_halves(const float* values, int count, uint16_t* out) const override {
    kernels_.to_halves(values, count, out);
  }

  void attend_block(const AttendPatchesOp& op, std::span<const PageId> pages, int head, RowRange rows) const {
    const auto& store = static_cast<const HostPatchStore&>(op.store);
    const int size = store.shape.head_size, padded = store.pages.shape.head_size;
    const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(size));
    alignas(64) std::array<float, kMaxQueryValues> queries, sums, totals{};
    for (int i = 0; i < rows.count; i++) {
      const Head query = rotated_head(op.queries, rows.first + i, head, size, op.rotation);
      for (int d = 0; d < padded; d++) queries[i * padded + d] = query[d] * scale;
    }
    // A causal query at the last position sees every slot.
    std::array<int, kMaxQueryRows> positions{};
    positions.fill(op.slots - 1);
    std::array<SoftmaxPart, kMaxQueryRows> parts, wholes{};
    for (int chunk = 0; chunk < divide_up(op.slots, kChunkTokens); chunk++) {
      kernels_.attend({queries.data(), positions.data(), rows.count, padded, 0, chunk, pages.data(),
                       store.pages.keys(0, 0, head), store.pages.shape.page_bytes(), sums.data(), parts.data()});
      for (int i = 0; i < rows.count; i++) {
        const auto [keep, take] = wholes[i].add(parts[i]);
        kernels_.blend(&totals[i * padded], keep, &sums[i * padded], take, padded);
      }
    }
    for (int i = 0; i < rows.count; i++) {
      float* out = host(op.output).row(rows.first + i) + head * size;
      for (int d = 0; d < size; d++) out[d] = op.bounds.clamp(totals[i * padded + d] / wholes[i].weight);
    }
  }

  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<TowerOps> make_tower_ops(const Kernels& kernels, ThreadPool& pool) {
  return std::make_unique<CpuTowerOps>(kernels, pool);
}

}  // namespace rekindle::cpu
