// What one lane of attention holds of a chunk's pages, and how that becomes operands of f16 products.
//
// A warp has the keys of one page, and an eighth of the value columns of all pages. Its key tile n holds slots
// 8 (g / 2) + 2n + g % 2. That leaves lane t with the scores of slots 8t to 8t + 7, which are one vector of values.
#pragma once
#include "device/cuda/kernels/codes.h"
#include "device/cuda/kernels/page_loads.h"
#include "device/cuda/kernels/pages.h"

namespace rekindle::cuda {

struct Lane {
  static DEVICE_INLINE int warp() { return threadIdx.x / 32; }
  static DEVICE_INLINE int lane() { return threadIdx.x % 32; }
  static DEVICE_INLINE int g() { return lane() / 4; }
  static DEVICE_INLINE int t() { return lane() % 4; }
};

// Keeps both halves of a word, the first, or none.
DEVICE_INLINE uint32_t first_halves(int count) { return count > 1 ? ~0U : (count > 0 ? 0xffffU : 0U); }

// Slots past `newest` hold what the page's last owner left, and a share of zero would not hide a NaN. So each reader
// clears them: in `post`, between the chunk's two barriers, or in `clear_unwritten`, behind both.
template <class Page>
class PageReader;

template <int kHead>
class PageReader<HalfPage<kHead>> : Lane {
 public:
  static constexpr int kColumnTiles = kHead / kChunkPages / 8;
  // The pages whose values fit in the registers beside the keys, and so can be in flight with them.
  static constexpr int kEarlyPages = kChunkPages / kColumnTiles;
  struct Shared {};

  template <class Load>
  DEVICE_INLINE void load_keys(const HalfPage<kHead>& page, Load load) {
#pragma unroll
    for (int n = 0; n < 4; n++) {
      const auto* key = reinterpret_cast<const uint4*>(page.keys[g() / 2 * 8 + 2 * n + g() % 2]);
#pragma unroll
      for (int k = 0; k < kHead / 32; k++) keys_[n][k] = load(key[4 * k + t()]);
    }
  }

  template <class Load>
  DEVICE_INLINE void load_values(const HalfPage<kHead>& page, int index, Load& load) {
#pragma unroll
    for (int n = 0; n < kColumnTiles; n++) {
      values_[index][n] = load(reinterpret_cast<const uint4*>(page.values[8 * (kColumnTiles * warp() + n) + g()])[t()]);
    }
  }

  template <class Load>
  DEVICE_INLINE void load_value_scales(const HalfPage<kHead>& /*page*/, Load /*load*/) {}
  DEVICE_INLINE void post(Shared& /*shared*/, int /*chunk*/, int /*newest*/) const {}

  DEVICE_INLINE void clear_unwritten(int chunk, int newest) {
    const int written = newest % kPageTokens + 1 - 8 * t();
    const auto mask = [&](int word) { return first_halves(written - 2 * word); };
#pragma unroll
    for (int index = 0; index < kChunkPages; index++) {
      // Picking the page by a branch would let the compiler index the values, which moves them to local memory.
      const uint32_t full = chunk * kChunkPages + index < newest / kPageTokens ? ~0U : 0U;
#pragma unroll
      for (uint4& v : values_[index]) {
        v = {v.x & (mask(0) | full), v.y & (mask(1) | full), v.z & (mask(2) | full), v.w & (mask(3) | full)};
      }
    }
  }

  DEVICE_INLINE uint4 key(int n, int k) const { return keys_[n][k]; }
  DEVICE_INLINE uint4 value(const Shared& /*shared*/, int index, int n) const { return values_[index][n]; }

 private:
  uint4 keys_[4][kHead / 32];
  uint4 values_[kChunkPages][kColumnTiles];
};

// The codes take half the registers, so a whole chunk is in flight at once. They become halves only where they are
// used.
template <int kHead>
class PageReader<BytePage<kHead>> : Lane {
  using Page = BytePage<kHead>;

 public:
  static constexpr int kColumnTiles = kHead / kChunkPages / 8;
  static constexpr int kEarlyPages = kChunkPages;
  // Every warp needs a block's value scales of all pages, which would fill the registers that the codes left.
  struct Shared {
    uint4 value_scales[kChunkPages][Page::kBlocks][4];
  };

  template <class Load>
  DEVICE_INLINE void load_keys(const Page& page, Load load) {
#pragma unroll
    for (int n = 0; n < 4; n++) {
#pragma unroll
      for (int k = 0; k < Page::kBlocks / 2; k++) keys_[n][k] = load(page.keys[n][k][lane()]);
    }
#pragma unroll
    for (int i = 0; i < kScaleWords; i++) {
      unpack_words(key_scales_, 4 * i, load(reinterpret_cast<const uint4*>(&page.key_scales[g()])[i]));
    }
    load_value_scales(page, load);
  }

  template <class Load>
  DEVICE_INLINE void load_value_scales(const Page& page, Load load) {
#pragma unroll
    for (int i = 0; i < kScaleWords; i++) {
      value_scales_[i] = load(reinterpret_cast<const uint32_t*>(page.value_scales)[32 * i + lane()]);
    }
  }

  template <class Load>
  DEVICE_INLINE void load_values(const Page& page, int index, Load& load) {
    values_[index] = load(page.values[warp()][lane()]);
  }

  // Any code is a number, so clearing the scales is enough.
  DEVICE_INLINE void post(Shared& shared, int chunk, int newest) const {
    const uint32_t mask = first_halves(newest + 1 - (chunk * kChunk + warp() * kPageTokens + 2 * (lane() % 16)));
#pragma unroll
    for (int i = 0; i < kScaleWords; i++) {
      reinterpret_cast<uint32_t*>(shared.value_scales[warp()])[32 * i + lane()] = value_scales_[i] & mask;
    }
  }

  DEVICE_INLINE void clear_unwritten(int /*chunk*/, int /*newest*/) {}

  DEVICE_INLINE uint4 key(int n, int k) const {
    const uint32_t scale = __byte_perm(key_scales_[n * kScaleWords + k / 2], 0, k % 2 ? 0x3232 : 0x1010);
    return expand(keys_[n][k / 2].runs[k % 2], {scale, scale, scale, scale});
  }

  DEVICE_INLINE uint4 value(const Shared& shared, int index, int n) const {
    return expand(values_[index].runs[n], shared.value_scales[index][warp() * Page::kBlocks / kChunkPages][t()]);
  }

 private:
  static constexpr int kScaleWords = Page::kBlocks / 2;

  // A byte under 0x64 is the half 1024 + byte, so a pair takes three instructions and no conversion.
  static DEVICE_INLINE uint4 expand(uint2 codes, uint4 scales) {
    const auto pair = [](uint32_t word, uint32_t which, uint32_t scale) {
      constexpr uint32_t kBias = 0x64806480;  // 1152, twice
      return multiply_halves(subtract_halves(__byte_perm(word, kBias, which), kBias), scale);
    };
    return {pair(codes.x, 0x5150, scales.x), pair(codes.x, 0x5352, scales.y), pair(codes.y, 0x5150, scales.z),
            pair(codes.y, 0x5352, scales.w)};
  }

  CodeRuns<2> keys_[4][Page::kBlocks / 2];
  CodeRuns<kColumnTiles> values_[kChunkPages];
  uint32_t key_scales_[4 * kScaleWords];  // as in KeyScales
  uint32_t value_scales_[kScaleWords];
};

}  // namespace rekindle::cuda
