// Brings weights from host memory to the card. A graph fixes the addresses of its copies, so these are kernels.
#pragma once
#include "device/cuda/kernels/routing.h"

namespace rekindle::cuda {

// Kernels count on the card, and copy the totals to pinned memory, which the host reads without a download.
struct TrafficCounts {
  uint64_t hits, misses, fetched_bytes;
};
struct TrafficView {
  TrafficCounts* totals;
  TrafficCounts* published;
};

// An expert that is to be fetched.
struct ExpertCopy {
  std::byte* to;
  int expert;
};

// What `admit` leaves for the kernels of one layer.
struct Admissions {
  const std::byte* frames[kMaxExperts];  // of the experts that the card runs
  ExpertCopy copies[kMaxExperts];
  int copy_count;
};

// One layer's cache. A frame holds the gate, up and down tiles of one expert.
struct FrameTables {
  uint64_t clock;
  uint64_t used_at[kMaxExperts];  // of each frame
  int owner[kMaxExperts];
  int frame_of[kMaxExperts];  // negative for an expert that has none
};

struct AdmitArgs {
  FrameTables* tables;
  std::byte* frames;
  std::byte* staging;  // with a frame's room for every expert
  size_t frame_bytes;
  int frame_count;
  int experts;
  bool fills_cache;  // otherwise every miss goes to the staging area, and no frame is marked as used

  SlotTile* tiles;  // those of the experts that the CPU takes are emptied
  int tile_count;
  float fetched_share;  // of the misses, rounded up; the CPU takes the others
  // With a share below 1, both get the expert of each choice that the CPU takes, and -1 for the others. The first has
  // the routing's experts before that.
  int* choices;
  int* host_choices;
  int choice_count;

  Admissions* admissions;
  TrafficView traffic;
};
void launch_admit(const Stream& stream, const AdmitArgs& args);

struct FetchSource {
  const uint4* tiles;
  int count;  // for one expert; 0 in a source that is not used
};

// The sources are copied one behind another.
struct FetchArgs {
  FetchSource sources[kMaxProjections];
  const Admissions* admissions;  // null for one copy of dense weights
  std::byte* to;                 // of that copy
  TrafficView traffic;
};
// Products read their first weights before they wait, so it fences the stream.
void launch_fetch(const Stream& stream, const FetchArgs& args, int multiprocessors);

// Copies the CPU's results to where the card would have put them.
struct CollectArgs {
  const float* from;
  float* to;
  int width;
  int from_stride;
  int to_stride;
  const float* bias = nullptr;
  // With experts, row i of `from` is for slot i, unless its choice is negative.
  const int* choices = nullptr;
  const int* slots = nullptr;
};
void launch_collect(const Stream& stream, const CollectArgs& args, int rows);

}  // namespace rekindle::cuda
