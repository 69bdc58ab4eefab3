// Attention on tensor cores. Keys are taken in fixed chunks of positions, and the chunks' results merge in order,
// inside one block for a prompt or across blocks for decoding, with the same bits.
//
// Queries are the (row, head) pairs of one segment that share a KV head, 16 to a tile. A warp scores one page of the
// chunk, then sums an eighth of the value columns over all its pages. It does both one slice of a head at a time.
#include <algorithm>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/page_readers.h"
#include "device/cuda/kernels/softmax.h"

namespace rekindle::cuda {
namespace {

constexpr int kMaxGridHeight = 65535;

struct AttendArgs : AttentionArgs {
  const StepSegment* segments;
  int blocks_per_segment;
};

// One lane's work. It has queries g and g + 8 of each tile, which the index h tells apart.
// With kAhead, values are on their way while keys are scored, and the next keys while values are summed.
template <class Page, int kTiles, bool kAhead>
class Attender : Lane {
  using Reader = PageReader<typename Page::Slice>;
  using Loads = std::conditional_t<kAhead, FinishLoads, DirectLoads>;

 public:
  static constexpr int kSlices = Page::kSlices;

  struct Shared {
    uint4 shares[kTiles][kChunkPages][2][32];
    float peaks[kTiles][kChunkPages][16];
    float weights[kTiles][kChunkPages][16];
    typename Reader::Shared slices[kSlices];
  };

  DEVICE_INLINE Attender(const AttendArgs& args, const StepSegment& segment, int first_query, Shared& shared)
      : a_(args), segment_(segment), shared_(shared), table_(segment.table), first_query_(first_query) {
    const int queries = segment.rows * group();
    oldest_ = first_visible(segment.position + first_query / group(), a_.window);
    newest_ = segment.position + ((sees_ahead() ? queries : min(queries, first_query + 16 * kTiles)) - 1) / group();
#pragma unroll
    for (int i = 0; i < 2 * kTiles; i++) {
      const int query = min(queries - 1, first_query + 8 * i + g());
      position_[i / 2][i % 2] = segment.position + query / group();
      query_[i / 2][i % 2] = (segment.first_row + query / group()) * a_.heads + blockIdx.y * group() + query % group();
    }
  }

  DEVICE_INLINE int first_chunk() const { return oldest_ / kChunk; }
  DEVICE_INLINE int end_chunk() const { return newest_ / kChunk + 1; }

  // Attends to chunks [begin, end), and stores the result as each query's partial number `part`.
  DEVICE_INLINE void run(int begin, int end, int part) const {
    Softmax softmax[kTiles][2];
    float total[kTiles][kSlices][kColumnTiles][4] = {};
    if (kAhead) Reader().load_keys(own_page(begin).slices[0], StartLoads());
    for (int chunk = begin; chunk < end; chunk++) {
      if constexpr (kSlices == 1) {
        add_chunk(total, softmax, chunk, chunk + 1 < end);
      } else {
        add_chunk_by_slices(total, softmax, chunk);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kTiles; i++) store(total[i / 2], softmax[i / 2][i % 2], i / 2, i % 2, part);
  }

 private:
  static constexpr int kHead = Page::kSize, kSlice = Page::Slice::kSize;
  static constexpr int kColumnTiles = Reader::kColumnTiles;  // of a slice's values, in each warp
  using Totals = float[kTiles][kSlices][kColumnTiles][4];

  DEVICE_INLINE void add_chunk(Totals& total, Softmax (&softmax)[kTiles][2], int chunk, bool has_next) const {
    constexpr int kEarlyPages = kTiles > 1 ? 0 : Reader::kEarlyPages;
    Reader reader;
    float scores[kTiles][4][4] = {}, peak[kTiles][2];
    reader.load_keys(own_page(chunk).slices[0], Loads());
    if (kAhead) load_values<0, kChunkPages>(Reader(), chunk, 0, StartLoads());
    load_values<0, kEarlyPages>(reader, chunk, 0, DirectLoads());
#pragma unroll
    for (int m = 0; m < kTiles; m++) score(scores[m], reader, m, 0), mask(scores[m], m, chunk);
    load_values<kEarlyPages, kChunkPages>(reader, chunk, 0, Loads());
    __syncthreads();
    if (kAhead && has_next) Reader().load_keys(own_page(chunk + 1).slices[0], StartLoads());
#pragma unroll
    for (int i = 0; i < 2 * kTiles; i++) peak[i / 2][i % 2] = share_out(scores[i / 2], i / 2, i % 2);
    reader.post(shared_.slices[0], chunk, newest_);
    __syncthreads();
    // With one tile, the branch would cost more in spills than it saves.
    if (kTiles == 1 || chunk == newest_ / kChunk) reader.clear_unwritten(chunk, newest_);
#pragma unroll
    for (int m = 0; m < kTiles; m++) sum_values(total[m][0], softmax[m], reader, peak[m], m, 0);
  }

  DEVICE_INLINE void add_chunk_by_slices(Totals& total, Softmax (&softmax)[kTiles][2], int chunk) const {
    Reader reader;
    float scores[kTiles][4][4] = {}, peak[kTiles][2];
    // If the loops over slices were unrolled, the compiler would load all slices at once, and spill them.
#pragma unroll 1
    for (int s = 0; s < kSlices; s++) {
      reader.load_keys(own_page(chunk).slices[s], DirectLoads());
#pragma unroll
      for (int m = 0; m < kTiles; m++) score(scores[m], reader, m, s);
    }
#pragma unroll
    for (int m = 0; m < kTiles; m++) mask(scores[m], m, chunk);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * kTiles; i++) peak[i / 2][i % 2] = share_out(scores[i / 2], i / 2, i % 2);
#pragma unroll
    for (int s = 0; s < kSlices; s++) {
      reader.load_value_scales(own_page(chunk).slices[s], DirectLoads());
      reader.post(shared_.slices[s], chunk, newest_);
    }
#pragma unroll 1
    for (int s = 0; s < kSlices; s++) {
      // Only the first barrier orders anything. The others keep the compiler from holding all shares in registers.
      __syncthreads();
      load_values<0, kChunkPages>(reader, chunk, s, DirectLoads());
      if (kTiles == 1 || chunk == newest_ / kChunk) reader.clear_unwritten(chunk, newest_);
#pragma unroll
      for (int m = 0; m < kTiles; m++) {
        sum_values(total[m][0], softmax[m], reader, peak[m], m, s);
        next_slice_first(total[m]);
      }
    }
  }

  // A loop cannot index registers, so it works on the first slice, and this rotates the next one into that place.
  static DEVICE_INLINE void next_slice_first(float (&total)[kSlices][kColumnTiles][4]) {
#pragma unroll
    for (int i = 0; i < 4 * kColumnTiles; i++) {
      const float first = total[0][i / 4][i % 4];
#pragma unroll
      for (int s = 1; s < kSlices; s++) total[s - 1][i / 4][i % 4] = total[s][i / 4][i % 4];
      total[kSlices - 1][i / 4][i % 4] = first;
    }
  }

  DEVICE_INLINE int group() const { return a_.heads / a_.kv_heads; }
  DEVICE_INLINE bool sees_ahead() const { return a_.whole_segments || (a_.whole_images && segment_.is_image != 0); }

  // A chunk is read whole. Its pages that no query sees may be freed or not yet given, so zeros stand in.
  DEVICE_INLINE const Page& page_at(int index) const {
    const bool seen = index >= oldest_ / kPageTokens && index <= newest_ / kPageTokens;
    const int page = seen ? a_.tables[table_ + a_.page_groups * index] : kZeroPage;
    return static_cast<const Page*>(a_.pages)[page * a_.kv_heads + blockIdx.y];
  }

  DEVICE_INLINE const Page& own_page(int chunk) const { return page_at(chunk * kChunkPages + warp()); }

  template <int kBegin, int kEnd, class AnyReader, class Load>
  DEVICE_INLINE void load_values(AnyReader&& reader, int chunk, int slice, Load load) const {
#pragma unroll
    for (int index = kBegin; index < kEnd; index++)
      reader.load_values(page_at(chunk * kChunkPages + index).slices[slice], index, load);
  }

  // Adds what a slice gives to tile m's scores of this warp's page.
  DEVICE_INLINE void score(float (&scores)[4][4], const Reader& reader, int m, int slice) const {
#pragma unroll
    for (int k = 0; k < kSlice / 32; k++) {
      const int column = slice * (kSlice / 8) + 4 * k;
      const uint4 upper = reinterpret_cast<const uint4*>(a_.queries)[query_[m][0] * (kHead / 8) + column + t()];
      const uint4 lower = reinterpret_cast<const uint4*>(a_.queries)[query_[m][1] * (kHead / 8) + column + t()];
#pragma unroll
      for (int n = 0; n < 4; n++) {
        const uint4 key = reader.key(n, k);
        mma_f16_k16(scores[n], upper.x, lower.x, upper.y, lower.y, key.x, key.y);
        mma_f16_k16(scores[n], upper.z, lower.z, upper.w, lower.w, key.z, key.w);
      }
    }
  }

  // Scales the scores, hides the positions that a query does not see, and posts each query's largest score.
  DEVICE_INLINE void mask(float (&scores)[4][4], int m, int chunk) const {
    const bool ahead = sees_ahead();
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float best = kMasked;
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int position = chunk * kChunk + warp() * kPageTokens + 8 * t() + i, age = position_[m][h] - position;
        const bool is_seen = age < 0 ? ahead && position <= newest_ : age < a_.window;
        float& value = scores[i / 2][2 * h + i % 2];
        value = is_seen ? value * a_.score_scale : -INFINITY;
        best = fmaxf(best, value);
      }
      best = fmaxf(best, shuffle_xor(best, 1)), best = fmaxf(best, shuffle_xor(best, 2));
      if (t() == 0) shared_.peaks[m][warp()][8 * h + g()] = best;
    }
  }

  // Posts one query's shares of this warp's page, and their sum. Returns the chunk's largest score.
  DEVICE_INLINE float share_out(const float (&scores)[4][4], int m, int h) const {
    float peak = kMasked, weight = 0;
#pragma unroll
    for (int index = 0; index < kChunkPages; index++) peak = fmaxf(peak, shared_.peaks[m][index][8 * h + g()]);
    uint32_t packed[4];
#pragma unroll
    for (int n = 0; n < 4; n++) {
      const float even = exp2f(scores[n][2 * h] - peak), odd = exp2f(scores[n][2 * h + 1] - peak);
      packed[n] = pack_halves(even, odd), weight += even + odd;
    }
    shared_.shares[m][warp()][h][lane()] = uint4{packed[0], packed[1], packed[2], packed[3]};
    weight += shuffle_xor(weight, 1), weight += shuffle_xor(weight, 2);
    if (t() == 0) shared_.weights[m][warp()][8 * h + g()] = weight;
    return peak;
  }

  DEVICE_INLINE void sum_values(float (&total)[kColumnTiles][4], Softmax (&softmax)[2], const Reader& reader,
                                const float (&peak)[2], int m, int slice) const {
    float sum[kColumnTiles][4] = {}, weight[2] = {};
#pragma unroll
    for (int index = 0; index < kChunkPages; index++) {
      const uint4 upper = shared_.shares[m][index][0][lane()], lower = shared_.shares[m][index][1][lane()];
#pragma unroll
      for (int n = 0; n < kColumnTiles; n++) {
        const uint4 value = reader.value(shared_.slices[slice], index, n);
        mma_f16_k16(sum[n], upper.x, lower.x, upper.y, lower.y, value.x, value.y);
        mma_f16_k16(sum[n], upper.z, lower.z, upper.w, lower.w, value.z, value.w);
      }
#pragma unroll
      for (int h = 0; h < 2; h++) weight[h] += shared_.weights[m][index][8 * h + g()];
    }
#pragma unroll
    for (int h = 0; h < 2; h++) {
      if (slice == 0) softmax[h].merge(peak[h], weight[h]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kColumnTiles; i++) {
      total[i / 4][i % 4] = softmax[i % 4 / 2].blend(total[i / 4][i % 4], sum[i / 4][i % 4]);
    }
  }

  DEVICE_INLINE void store(const float (&total)[kSlices][kColumnTiles][4], const Softmax& softmax, int m, int h,
                           int part) const {
    if (first_query_ + 16 * m + 8 * h + g() >= segment_.rows * group()) return;
    const int within_segment = query_[m][h] - segment_.first_row * a_.heads;
    const int at = segment_.first_part * a_.heads + within_segment * segment_.parts + part;
    Partial<kHead>& partial = static_cast<Partial<kHead>*>(a_.partials)[at];
#pragma unroll
    for (int i = 0; i < kSlices * kColumnTiles; i++) {
      const int s = i / kColumnTiles, n = i % kColumnTiles;
      auto* sums = reinterpret_cast<float2*>(partial.sum + s * kSlice + 8 * (kColumnTiles * warp() + n));
      sums[t()] = {total[s][n][2 * h], total[s][n][2 * h + 1]};
    }
    if (warp() == 0 && t() == 0) partial.peak = softmax.peak, partial.weight = softmax.weight;
  }

  const AttendArgs& a_;
  const StepSegment& segment_;
  Shared& shared_;
  int table_;
  int first_query_;
  int oldest_, newest_;  // of the positions that the block's queries see
  int position_[kTiles][2], query_[kTiles][2];
};

template <int kTiles, class Page, bool kAhead>
__global__ void __launch_bounds__(kAttendThreads, kTiles == 1 && Page::kSlices == 1 ? 2 : 1)
    attend_kernel(AttendArgs a) {
  __shared__ typename Attender<Page, kTiles, kAhead>::Shared shared;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int index = gridDim.z - 1 - blockIdx.z;  // the longest walks start first
  // A reference, since a copy would hold registers that the loop over chunks cannot spare.
  const StepSegment& segment = a.segments[index / a.blocks_per_segment];
  const int first_query = index % a.blocks_per_segment * 16 * kTiles;
  if (first_query * a.kv_heads >= segment.rows * a.heads) return;

  const Attender<Page, kTiles, kAhead> attender(a, segment, first_query, shared);
  // Ruling the walk out spares the one-tile kernel the registers of a running softmax.
  const bool walks = kAhead || (kTiles > 1 && segment.parts == 1 && a.round == 0);
  const int first =
      walks ? attender.first_chunk() : first_visible(segment.position, a.window) / kChunk + a.round * a.round_chunks;
  const int parts = walks ? 1 : min(attender.end_chunk() - first, a.round_chunks);
  for (int part = blockIdx.x; part < parts; part += gridDim.x) {
    attender.run(first + part, walks ? attender.end_chunk() : first + part + 1, part);
  }
}

template <int kTiles, class Page, bool kAhead = false>
void launch_as(const Stream& stream, const AttentionArgs& args, const SegmentList& list, int tiles, int parts) {
  const auto kernel = attend_kernel<kTiles, Page, kAhead>;
  const int blocks_per_segment = ceil_div(tiles, kTiles),
            most_segments = std::max(kMaxGridHeight / blocks_per_segment, 1);
  for (int first = 0; first < list.count; first += most_segments) {
    const dim3 grid(parts, args.kv_heads, std::min(list.count - first, most_segments) * blocks_per_segment);
    stream.launch(kernel, grid, kAttendThreads, AttendArgs{args, list.segments + first, blocks_per_segment},
                  kAhead ? StagedLoads::kBytes : 0);
  }
}

// A bound on the chunks that one segment sees.
int visible_chunks(const AttentionArgs& args, const SegmentList& list) {
  return std::min(list.most_chunks, args.window / kChunk + list.most_rows / kChunk + 3);
}

template <class Page>
void launch_for(const Stream& stream, const AttentionArgs& args, const SegmentList& list, const Card& card) {
  // The sums of a wide head leave registers for fewer tiles.
  constexpr int kManyTiles = kBlockQueries / 16 - Page::kSlices / 2;
  const int tiles = ceil_div(list.most_rows * (args.heads / args.kv_heads), 16), chip = card.multiprocessors;
  if constexpr (Page::kSlices == 1) {
    if (list.walks && card.switches.kv_prefetch) return launch_as<kManyTiles, Page, true>(stream, args, list, tiles, 1);
  }
  if (list.walks) return launch_as<kManyTiles, Page>(stream, args, list, tiles, 1);
  // Beside one long sequence, most blocks of the short ones would be empty. So past this, a block takes several parts,
  // though the long one must still fill the chip alone.
  const int enough_parts = ceil_div(std::max(16 * chip / list.count, chip), args.kv_heads);
  const int parts =
      std::min({visible_chunks(args, list) - args.round * args.round_chunks, args.round_chunks, enough_parts});
  // The tiles of a block share each page that they read, which pays once their blocks fill the chip.
  if (tiles < kManyTiles || ceil_div(tiles, kManyTiles) * parts * args.kv_heads * list.count < chip) {
    return launch_as<1, Page>(stream, args, list, tiles, parts);
  }
  launch_as<kManyTiles, Page>(stream, args, list, tiles, parts);
}

}  // namespace

int count_rounds(const AttentionArgs& args, const SegmentList& list) {
  if (list.count == 0) return 0;
  return list.walks ? 1 : ceil_div(visible_chunks(args, list), args.round_chunks);
}

void launch_attend(const Stream& stream, const AttentionArgs& args, const SegmentList& list, const Card& card) {
  for_page(args.kv_type, args.head_size, [&]<class Page>(Tag<Page>) { launch_for<Page>(stream, args, list, card); });
}

}  // namespace rekindle::cuda
