// The kernels that write KV pages.
#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/operand_writer.h"

namespace rekindle::cuda {
namespace {

constexpr int kHeadsPerBlock = 4;
constexpr int kCopyThreads = 256;

// One head, spread over the lanes of a warp. Both values of a rotated pair lie in one lane, except under a partial
// rotation by halves.
template <int kHead>
struct Head {
  static constexpr int kHeld = kHead / 32;

  static DEVICE_INLINE int pair_of(int i) { return 32 * (i / 2) + threadIdx.x % 32; }
  DEVICE_INLINE int index_of(int i) const {
    return adjacent_pairs ? 2 * pair_of(i) + i % 2 : pair_of(i) + i % 2 * kHead / 2;
  }

  // Returns 1 / rms.
  DEVICE_INLINE float normalize(const float* gain, float epsilon) {
    float squares = 0;
#pragma unroll
    for (const float value : v) squares = fmaf(value, value, squares);
    const float scale = 1 / sqrtf(warp_sum(squares) / kHead + epsilon);
#pragma unroll
    for (int i = 0; i < kHeld; i++) v[i] *= scale * gain[index_of(i)];
    return scale;
  }

  // `angle_of` gives a pair's cosine and sine.
  template <class AngleOf>
  DEVICE_INLINE void rotate(AngleOf angle_of, int pairs) {
#pragma unroll
    for (int i = 0; i < kHeld; i += 2) {
      const float2 r = pair_of(i) < pairs ? angle_of(pair_of(i)) : float2{1, 0};
      const float x = v[i], y = v[i + 1];
      v[i] = x * r.x - y * r.y, v[i + 1] = x * r.y + y * r.x;
    }
  }

  // Rotates pairs (j, j + pairs), whose other halves lie in other lanes. `value_at` gives any value of the head.
  template <class AngleOf, class ValueAt>
  DEVICE_INLINE void rotate_part(AngleOf angle_of, int pairs, ValueAt value_at) {
#pragma unroll
    for (int i = 0; i < kHeld; i++) {
      const int index = index_of(i);
      if (index >= 2 * pairs) continue;
      const float2 r = angle_of(index < pairs ? index : index - pairs);
      v[i] = v[i] * r.x + (index < pairs ? -value_at(index + pairs) : value_at(index - pairs)) * r.y;
    }
  }

  // Calls `store(index, half)` for each value.
  template <class Store>
  DEVICE_INLINE void round_to_halves(Store store) const {
#pragma unroll
    for (int i = 0; i < kHeld; i++) store(index_of(i), to_half(v[i]));
  }

  // Calls `store(index, code, scale)` for each value. Bits are compared so that a NaN reaches the scale.
  template <class Store>
  DEVICE_INLINE void round_to_bytes(Store store) const {
    const auto magnitude = [&](int i) { return __float_as_uint(v[i]) & 0x7fffffffU; };
#pragma unroll
    for (int i = 0; i < kHeld; i++) {
      // A block is a pair in each of 16 lanes, or one value in each of 32.
      const uint32_t across = shuffle_xor(magnitude(i), 16);
      uint32_t peak = max(magnitude(i), adjacent_pairs ? magnitude(i ^ 1) : across);
#pragma unroll
      for (int mask = 8; mask > 0; mask /= 2) peak = max(peak, shuffle_xor(peak, mask));
      const uint16_t scale = to_half(__uint_as_float(peak) / 127);
      const int code = scale == 0 ? 0 : __float2int_rn(v[i] / from_half(scale));
      store(index_of(i), static_cast<uint8_t>(128 + min(max(code, -127), 127)), scale);
    }
  }

  bool adjacent_pairs;
  float v[kHeld];
};

// The slice that has a head's value `index`, which becomes its index in there.
template <class Page>
DEVICE_INLINE typename Page::Slice& slice_of(Page& page, unsigned& index) {
  if constexpr (Page::kSlices == 1) return page.slices[0];
  const unsigned slice = index / Page::Slice::kSize;
  index %= Page::Slice::kSize;
  return page.slices[slice];
}

template <int kHead>
DEVICE_INLINE void store_key(const Head<kHead>& head, HeadPage<kHead, HalfPage>& page, int slot) {
  head.round_to_halves([&](unsigned index, uint16_t half) {
    auto& slice = slice_of(page, index);
    slice.keys[slot][index] = half;
  });
}

template <int kHead>
DEVICE_INLINE void store_value(const Head<kHead>& head, HeadPage<kHead, HalfPage>& page, int slot) {
  head.round_to_halves([&](unsigned index, uint16_t half) {
    auto& slice = slice_of(page, index);
    slice.values[index][slot] = half;
  });
}

template <int kHead>
DEVICE_INLINE void store_key(const Head<kHead>& head, HeadPage<kHead, BytePage>& page, int slot) {
  const int g = slot / 8 * 2 + slot % 2, n = slot % 8 / 2;
  head.round_to_bytes([&](unsigned index, uint8_t code, uint16_t scale) {
    auto& slice = slice_of(page, index);
    const unsigned block = index / kKvBlock, t = index % kKvBlock / 8;
    reinterpret_cast<uint8_t*>(&slice.keys[n][block / 2][4 * g + t].runs[block % 2])[index % 8] = code;
    if (index % kKvBlock == 0) reinterpret_cast<uint16_t*>(slice.key_scales[g].pairs[n])[block] = scale;
  });
}

template <int kHead>
DEVICE_INLINE void store_value(const Head<kHead>& head, HeadPage<kHead, BytePage>& page, int slot) {
  constexpr unsigned kColumns = HeadPage<kHead, BytePage>::Slice::kSize / kChunkPages;
  head.round_to_bytes([&](unsigned index, uint8_t code, uint16_t scale) {
    auto& slice = slice_of(page, index);
    auto& codes = slice.values[index / kColumns][4 * (index % 8) + slot / 8];
    reinterpret_cast<uint8_t*>(&codes.runs[index % kColumns / 8])[slot % 8] = code;
    if (index % kKvBlock == 0) slice.value_scales[index / kKvBlock][slot] = scale;
  });
}

// A warp for each head of the queries, keys and values.
template <class Page>
__global__ void __launch_bounds__(32 * kHeadsPerBlock, 1) rotate_store_kernel(StoreKvArgs a) {
  constexpr int kHead = Page::kSize;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int index = blockIdx.x * kHeadsPerBlock + threadIdx.x / 32;
  if (index >= a.row_heads) return;
  const size_t token = blockIdx.y;
  const float* values = a.qkv + token * a.qkv_stride + index * kHead;
  Head<kHead> head{a.adjacent_pairs};
#pragma unroll
  for (int i = 0; i < head.kHeld; i++) head.v[i] = values[head.index_of(i)];

  const StepRow row = a.rows[token];
  if (row.position < 0) return;
  const int slot = row.position % kPageTokens;
  const size_t page = a.tables[row.table + a.page_groups * (row.position / kPageTokens)];
  Page* pages = static_cast<Page*>(a.pages) + page * a.kv_heads;
  const bool is_value = index >= a.heads + a.kv_heads;
  const HeadNormArgs norm = index < a.heads ? a.query_norm : is_value ? a.value_norm : a.key_norm;
  const float scale = norm.weight ? head.normalize(norm.weight, norm.epsilon) : 1;
  if (is_value) return store_value(head, pages[index - a.heads - a.kv_heads], slot);
  const auto angle_of = [&](int pair) {
    if (pair >= a.turning_pairs) return float2{1, 0};
    const int part = a.sections.part_of(pair);
    const size_t position = part == 0 ? row.rope_position[0] : part == 1 ? row.rope_position[1] : row.rope_position[2];
    return a.rotation[position * a.turning_pairs + pair];
  };
  if (a.adjacent_pairs || 2 * a.pairs == kHead) {
    head.rotate(angle_of, a.pairs);
  } else {
    head.rotate_part(angle_of, a.pairs,
                     [&](int i) { return norm.weight ? values[i] * (scale * norm.weight[i]) : values[i]; });
  }
  if (index >= a.heads) return store_key(head, pages[index - a.heads], slot);
  if (const auto [rate, period] = a.query_growth; rate != 0) {
    const int periods = row.position / period;
#pragma unroll
    for (float& value : head.v) value *= 1 + rate * logf(static_cast<float>(1 + periods));
  }
  head.round_to_halves([&](int i, uint16_t half) { a.queries[(token * a.heads + index) * kHead + i] = half; });
}

__global__ void __launch_bounds__(kCopyThreads) copy_page_kernel(CopyPageArgs a) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int at = blockIdx.x * kCopyThreads + threadIdx.x;
  if (at < a.count) a.to[blockIdx.y * a.to_stride + at] = a.from[blockIdx.y * a.from_stride + at];
}

}  // namespace

void launch_rotate_store(const Stream& stream, const StoreKvArgs& args, int rows) {
  const dim3 grid(ceil_div(args.row_heads, kHeadsPerBlock), rows);
  const auto kernel =
      for_page(args.kv_type, args.head_size, []<class Page>(Tag<Page>) { return &rotate_store_kernel<Page>; });
  stream.launch(kernel, grid, 32 * kHeadsPerBlock, args);
}

void launch_copy_page(const Stream& stream, const CopyPageArgs& args, int layers) {
  stream.launch(copy_page_kernel, dim3(ceil_div(args.count, kCopyThreads), layers), kCopyThreads, args);
}

}  // namespace rekindle::cuda
