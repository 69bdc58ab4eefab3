#include "device/cuda/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rekindle::cuda {
namespace {

// A larger step uses most experts, and would only push out those that the replies need.
constexpr int kMaxCachingRows = 64;

}  // namespace

CudaExpertCache::CudaExpertCache(Spill& spill, Uploader& uploader, const std::array<Projection, 3>& projections,
                                 int experts, int frames)
    : spill_(spill), projections_(projections), experts_(experts), frame_count_(frames), tables_(sizeof(FrameTables)) {
  require(frames >= 0 && frames <= experts && experts <= kMaxExperts, "a cache has more frames than there are experts");
  for (int part = 0; part < 3; part++) {
    const auto& [matrix, bias] = projections[part];
    require(matrix->rows % (experts * kTileRows) == 0 && frame_bytes_ <= UINT32_MAX,
            "an expert starts inside a tile, or is too large for a frame");
    parts_[part] = {nullptr, static_cast<uint32_t>(frame_bytes_), matrix->rows / experts};
    part_bytes_[part] = parts_[part].rows / kTileRows * strip_bytes(matrix->type, matrix->columns);
    frame_bytes_ += part_bytes_[part];
    if (bias != nullptr) biases_[part].resize(bias->width), bias->read(0, biases_[part]);
  }

  const Stream& stream = spill.stream();
  if (frames > 0) frames_ = uploader.allocate(aligned_in_arena(frames * frame_bytes_));
  for (int part = 0; part < 3; part++) {
    for (int frame = 0; frame < frames; frame++) {
      stream.upload(frames_.get() + frame * frame_bytes_ + parts_[part].frame_offset,
                    host_tiles_of(*projections[part].matrix) + frame * part_bytes_[part], part_bytes_[part]);
    }
  }
  const auto tables = std::make_unique<FrameTables>();
  std::ranges::fill(tables->frame_of, -1);
  std::iota(tables->frame_of, tables->frame_of + frames, 0), std::iota(tables->owner, tables->owner + frames, 0);
  stream.upload(tables_.as(), tables.get(), sizeof *tables);
  stream.wait();
}

// It expects as many misses as even routing gives.
float CudaExpertCache::fetched_share(const RoutingArgs& routed) const {
  const double chance = static_cast<double>(routed.routing.used) / experts_;
  const double in_use = 1 - std::pow(1 - chance, routed.row_count), misses = in_use * (experts_ - frame_count_);
  return spill_.fetched_share(projections_, routed.row_count, routed.row_count * chance / in_use,
                              misses * static_cast<double>(frame_bytes_));
}

TwinMatrix CudaExpertCache::for_twin(int part) const {
  const Matrix& matrix = *projections_[part].matrix;
  return {host_tiles_of(matrix), matrix.type, parts_[part].rows, matrix.columns,
          biases_[part].empty() ? nullptr : biases_[part].data()};
}

const std::byte* const* CudaExpertCache::bring(const RoutingArgs& routed) {
  const Routing& routing = routed.routing;
  require(routing.experts == experts_, "a cache is for another number of experts");
  const int rows = routed.row_count, choices = rows * routing.used;
  const float share = fetched_share(routed);
  launch_admit(spill_.stream(), {.tables = tables_.as<FrameTables>(),
                                 .frames = frames_.get(),
                                 .staging = spill_.staging(experts_ * frame_bytes_),
                                 .frame_bytes = frame_bytes_,
                                 .frame_count = frame_count_,
                                 .experts = experts_,
                                 .fills_cache = rows <= kMaxCachingRows,
                                 .tiles = routed.tiles,
                                 .tile_count = slot_tile_count(routing, rows, routed.slots_per_tile),
                                 .fetched_share = share,
                                 .choices = routed.experts,
                                 .host_choices = spill_.twin_choices(),
                                 .choice_count = choices,
                                 .admissions = spill_.admissions(),
                                 .traffic = spill_.traffic_view()});
  if (share < 1) {
    spill_.start_twin(ExpertsJob{for_twin(0), for_twin(1), for_twin(2),
                                 spill_.send(routed.from, std::span(projections_).first(2), rows), routing.used,
                                 routing.activation, routing.clamp, spill_.twin_choices(),
                                 spill_.twin_results(static_cast<size_t>(choices) * parts_[2].rows)});
  }
  FetchArgs copies{.admissions = spill_.admissions()};
  for (int part = 0; part < 3; part++) {
    copies.sources[part] = {reinterpret_cast<const uint4*>(tiles_of(*projections_[part].matrix)),
                            static_cast<int>(part_bytes_[part] / sizeof(uint4))};
  }
  spill_.fetch(copies);
  return &spill_.admissions()->frames[0];
}

void CudaExpertCache::collect(const RoutingArgs& routed, const CudaFloats& results) {
  if (fetched_share(routed) >= 1) return;
  const int choices = routed.row_count * routed.routing.used, width = results.width;
  spill_.wait_for_twin();
  launch_collect(spill_.stream(),
                 {spill_.twin_results(static_cast<size_t>(choices) * width), results.row(0), width, width, width,
                  nullptr, routed.experts, routed.slots},
                 choices);
}

}  // namespace rekindle::cuda
