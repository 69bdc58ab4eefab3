// Paged attention in three kernels: rotate and store, attend to chunks of keys, merge the chunks.
#pragma once
#include "device/cuda/card.h"
#include "device/cuda/kernels/pages.h"
#include "device/cuda/kernels/step.h"
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"

namespace rekindle::cuda {

// The queries that one block of a prompt takes.
inline constexpr int kBlockQueries = 64;

// The softmax of one query over some chunks, not yet divided by its weight.
template <int kHead>
struct alignas(16) Partial {
  float sum[kHead];
  float peak;
  float weight;
};

constexpr size_t partial_bytes(int head_size) { return head_size == 64 ? sizeof(Partial<64>) : sizeof(Partial<128>); }

struct AttentionArgs {
  const float* qkv;
  const float* query_gain;  // may be null, and so may the next
  const float* key_gain;
  const float2* rotation;  // cosine and sine: [position][head_size / 2]; null for none
  const float* sinks;      // may be null
  const StepRow* rows;
  const int* tables;  // from this page group's first entry
  void* pages;        // of this layer: [page][kv_heads]
  uint16_t* queries;  // [row][heads][head_size]
  void* partials;     // a row's are [heads][parts], from first_part * heads
  OperandView output;
  int qkv_stride;
  int page_groups;
  int heads;
  int kv_heads;
  int head_size;  // 64 or 128
  int window;     // positive
  float epsilon;
  bool adjacent_pairs;
  bool whole_segments;
  bool gated;
  KvType kv_type;
  int round_chunks;  // of a split segment, in one round
  int round = 0;
};

void launch_rotate_store(const Stream& stream, const AttentionArgs& args, int rows);
// How many rounds of `launch_attend` the list needs.
int count_rounds(const AttentionArgs& args, const SegmentList& list);
void launch_attend(const Stream& stream, const AttentionArgs& args, const SegmentList& list, const Card& card);
// Between two rounds: merges the first one's partial results into the part that is carried over.
void launch_carry(const Stream& stream, const AttentionArgs& args, int rows);
void launch_merge(const Stream& stream, const AttentionArgs& args, int rows);

struct CopyPageArgs {
  const uint4* from;  // in the first layer
  uint4* to;
  size_t from_stride;  // between layers
  size_t to_stride;
  int count;  // of one layer
};
void launch_copy_page(const Stream& stream, const CopyPageArgs& args, int layers);

}  // namespace rekindle::cuda
