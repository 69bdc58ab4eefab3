// Paged attention in three kernels: rotate and store, attend to chunks of keys, merge the chunks.
#pragma once
#include "device/cuda/card.h"
#include "device/cuda/kernels/pages.h"
#include "device/cuda/kernels/step.h"
#include "device/cuda/kernels/tiles.h"
#include "device/cuda/runtime.h"

namespace rekindle::cuda {

// The softmax of one query over some chunks, not yet divided by its weight.
template <int kHead>
struct alignas(16) Partial {
  float sum[kHead];
  float peak;
  float weight;
};

static_assert(partial_bytes(64) == sizeof(Partial<64>) && partial_bytes(512) == sizeof(Partial<512>));

// What all kernels of attention need.
struct HeadArgs {
  const float* qkv;
  const StepRow* rows;
  const int* tables;  // from this page group's first entry
  void* pages;        // of this layer: [page][kv_heads]
  uint16_t* queries;  // [row][heads][head_size]
  int qkv_stride;
  int page_groups;
  int heads;
  int kv_heads;
  int head_size;  // one of kHeadSizes
  KvType kv_type;
};

struct HeadNormArgs {
  const float* weight;  // null for no norm
  float epsilon;
};

struct StoreKvArgs : HeadArgs {
  HeadNormArgs query_norm, key_norm, value_norm;
  int row_heads;           // of queries, keys and values together
  const float2* rotation;  // cosine and sine: [position][turning_pairs]; null for none
  int pairs;
  int turning_pairs;  // the later ones have no frequency
  bool adjacent_pairs;
  RopeSections sections;
  QueryGrowth query_growth;
};
void launch_rotate_store(const Stream& stream, const StoreKvArgs& args, int rows);

struct AttentionArgs : HeadArgs {
  const float* sinks;  // may be null, and so may the next
  const float* gates;  // of the first row, in `qkv`
  void* partials;      // a row's are [heads][parts], from first_part * heads
  OperandView output;
  float score_scale;  // into powers of two
  int window;         // positive
  bool whole_segments;
  bool whole_images;
  int round_chunks;  // of a split segment, in one round
  int round;
};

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
