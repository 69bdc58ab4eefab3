#include "host/bandwidth.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

namespace rekindle {
namespace {

constexpr size_t kLine = 64, kBytes = size_t{1} << 30, kDistance = 8192;
// A piece divides into streams of an odd number of lines, which share no sets of the caches.
constexpr size_t kPieceBytes = 8 * 4095 * kLine;
constexpr int kPieces = (kBytes - kDistance) / kPieceBytes;
// A Zen 3 reads eight streams fastest when only its own prefetcher runs ahead.
constexpr int kNoPrefetch = -1;

// One word of a line brings all of it from memory, so no CPU is held back by the width of its loads.
template <int kStreams, int kLocality>
uint64_t read_lines(const std::byte* start, size_t bytes) {
  const size_t length = bytes / kStreams;
  uint64_t sum = 0;
  for (size_t at = 0; at < length; at += kLine) {
    for (int stream = 0; stream < kStreams; stream++) {
      uint64_t word = 0;
      if constexpr (kLocality != kNoPrefetch)
        __builtin_prefetch(start + stream * length + at + kDistance / kStreams, 0, kLocality);
      std::memcpy(&word, start + stream * length + at, sizeof word);
      sum += word;
    }
  }
  return sum;
}

}  // namespace

BandwidthProbe::BandwidthProbe(int threads) : memory_(kBytes, MappedMemory::Pages::kHuge), pool_(threads) {
  pool_.for_each(kPieces,
                 [&](int piece, int /*thread*/) { std::memset(memory_.data() + piece * kPieceBytes, 1, kPieceBytes); });
  constexpr std::array kReaders{
      read_lines<1, 3>, read_lines<2, 3>, read_lines<4, 3>, read_lines<8, 3>,           read_lines<1, 2>,
      read_lines<2, 2>, read_lines<4, 2>, read_lines<8, 2>, read_lines<4, kNoPrefetch>, read_lines<8, kNoPrefetch>};
  std::array<double, kReaders.size()> seconds{};
  for (int round = 0; round < 3; round++) {
    for (size_t i = 0; i < kReaders.size(); i++) seconds[i] += seconds_to_read(kReaders[i]);
  }
  fastest_ = kReaders[std::ranges::min_element(seconds) - seconds.begin()];
}

double BandwidthProbe::measure() { return static_cast<double>(kPieces * kPieceBytes) / seconds_to_read(fastest_); }

double BandwidthProbe::seconds_to_read(Reader reader) {
  std::atomic<uint64_t> sink = 0;
  const auto start = std::chrono::steady_clock::now();
  pool_.for_each(kPieces,
                 [&](int piece, int /*thread*/) { sink += reader(memory_.data() + piece * kPieceBytes, kPieceBytes); });
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace rekindle
