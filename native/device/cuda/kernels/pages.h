// 32 positions of one KV head, laid out so that attention reads its operands straight from memory.
#pragma once
#include <array>
#include <type_traits>

#include "device/cuda/kernels/step.h"
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"
#include "device/device.h"

namespace rekindle::cuda {

template <int kHead>
struct alignas(16) HalfPage {
  static constexpr int kSize = kHead;

  uint16_t keys[kPageTokens][kHead];
  uint16_t values[kHead][kPageTokens];
};

// Runs of 8 codes that one lane loads at once. A code is kept with 128 added.
template <int kRuns>
struct alignas(8 * kRuns) CodeRuns {
  uint2 runs[kRuns];
};

// With lane = 4g + t, as in attend.cu.
template <int kHead>
struct alignas(16) BytePage {
  static constexpr int kSize = kHead, kBlocks = kHead / kKvBlock;

  // The scales of slots 8 (g / 2) + 2n + g % 2: [n][block], in pairs.
  struct alignas(16) KeyScales {
    uint32_t pairs[4][kBlocks / 2];
  };

  CodeRuns<2> keys[4][kBlocks / 2][32];          // [n][block / 2][lane]: that slot's values 8t to 8t + 7 of two blocks
  CodeRuns<kHead / 64> values[kChunkPages][32];  // [warp][lane]: slots 8t to 8t + 7 of column g of each of its tiles
  KeyScales key_scales[8];                       // [g]
  uint16_t value_scales[kBlocks][kPageTokens];
};

static_assert(sizeof(BytePage<64>) == 4352 && sizeof(BytePage<128>) == 8704, "as KvShape::page_bytes counts them");

// A head that is wider than 128 lies in slices of 128, since a lane has registers for one at a time.
template <int kHead, template <int> class Format>
struct HeadPage {
  static constexpr int kSize = kHead, kSlices = (kHead + 127) / 128;
  using Slice = Format<kHead / kSlices>;

  Slice slices[kSlices];
};

// Calls `pick` with the size as a constant.
template <class Pick>
auto for_head_size(int head_size, Pick pick) {
  switch (head_size) {
    case 64:
      return pick(std::integral_constant<int, 64>{});
    case 128:
      return pick(std::integral_constant<int, 128>{});
    case 256:
      return pick(std::integral_constant<int, 256>{});
    default:
      return pick(std::integral_constant<int, 512>{});
  }
}

// Calls `pick` with a tag for the kind of page.
template <class Pick>
auto for_page(KvType type, int head_size, Pick pick) {
  return for_head_size(head_size, [&]<int kHead>(std::integral_constant<int, kHead>) {
    return type == KvType::kF16 ? pick(Tag<HeadPage<kHead, HalfPage>>{}) : pick(Tag<HeadPage<kHead, BytePage>>{});
  });
}

}  // namespace rekindle::cuda
