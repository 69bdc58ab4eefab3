// Gets running sequences the rows of their images: from those that it has kept, or else from the tower.
#pragma once
#include <list>
#include <optional>
#include <vector>

#include "engine/sequence.h"

namespace rekindle {

class Tower;

// Only images whose KV is not cached come here, and their pixels are asked for only when the tower is free.
class ImageQueue {
 public:
  // `tower` is null for a model without vision.
  explicit ImageQueue(Tower* tower) : tower_(tower) {}

  // Throws if the request's images can never be read. Any thread may call it.
  void validate(const Request& request) const;
  // Pixels that are no longer waited for are dropped.
  void provide(RequestId id, int image, std::vector<uint8_t> pixels);
  void finish(const Sequence& sequence);
  // Runs the tower for one step, or for up to `share`. False if nothing changed that a next step could build on.
  bool advance(std::span<Sequence* const> sequences, Clock::duration share, std::vector<Event>& events);

  [[nodiscard]] int64_t encoded() const { return encoded_; }

 private:
  struct Job {
    RequestId id;
    int index;
    Image image;
    std::optional<std::vector<uint8_t>> pixels{};
    bool begun = false;
  };
  struct Kept {
    ImageKey key;
    ImageRows rows;
  };

  bool run_tower(Clock::duration share);
  ImageRows find(const ImageKey& key);
  bool make_room(const Image& image);

  Tower* tower_;
  std::optional<Job> job_;
  std::list<Kept> kept_;  // the least recently used first
  size_t kept_bytes_ = 0;
  int64_t encoded_ = 0;
};

}  // namespace rekindle
