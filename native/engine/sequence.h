// One request, from its arrival to its end. Nothing in it is used again for another.
#pragma once
#include <chrono>
#include <cstring>
#include <optional>

#include "engine/cache/kv_cache.h"
#include "engine/draft/acceptance.h"
#include "engine/penalties.h"

namespace rekindle {

using Clock = std::chrono::steady_clock;

// Saved pages name their session by it.
inline SessionId session_id(const std::string& name) {
  if (name.empty()) return kNoSession;
  SessionId id = 0;
  std::memcpy(&id, digest_of(name).data(), sizeof id);
  return id | 1;
}

enum class SequenceState : uint8_t {
  kWaiting,    // it has no pages: it is new, or was preempted
  kRestoring,  // it has a place among the running ones, and waits for saved pages
  kRunning,
};

struct Sequence {
  Sequence(Request from, int context, Clock::time_point arrived)
      : request(std::move(from)),
        tokens(request.prompt),
        max_length(prompt_length() + std::min(request.max_tokens, context - prompt_length())),
        penalties(request.sampling, request.prompt),
        lease{session_id(request.session), request.resume_points},
        next_scored(request.score_prompt ? 0 : prompt_length() - 1),
        times{arrived} {
    lease.resume_points.push_back(prompt_length());
    lease.pins_session = request.pins_session;
    lease.state.prompt_length = prompt_length();
    lease.state.system_end = request.system_end;
    report.id = request.id;
    image_rows.resize(request.images.size());
    // Negative, so that no token equals one. Each row that a cached prefix matches checks 31 more bits of the key.
    for (const Image& image : request.images) {
      for (int row = 0; row < image.rows; row++)
        tokens[image.position + row] = ~static_cast<Token>(image.key[row % image.key.size()] >> 1);
    }
  }

  [[nodiscard]] int length() const { return static_cast<int>(tokens.size()); }
  [[nodiscard]] int prompt_length() const { return static_cast<int>(request.prompt.size()); }
  [[nodiscard]] int pending() const { return length() - lease.computed; }
  // The most positions that it may take from the cache.
  [[nodiscard]] int reusable() const { return request.uses_cache ? next_scored : 0; }
  [[nodiscard]] std::span<const Token> first_tokens(int count) const { return std::span(tokens).first(count); }
  [[nodiscard]] bool may_draft_after(int length) const { return request.speculate && length + 1 < max_length; }

  // What a network embeds at this position: for an image's row, the prompt's placeholder.
  [[nodiscard]] Token input_at(int position) const {
    return tokens[position] < 0 ? request.prompt[position] : tokens[position];
  }
  [[nodiscard]] size_t first_unread_image() const {
    return std::ranges::upper_bound(request.images, lease.computed, {}, &Image::end) - request.images.begin();
  }
  [[nodiscard]] size_t first_missing_image() const {
    size_t index = first_unread_image();
    while (index < image_rows.size() && image_rows[index]) index++;
    return index;
  }
  // Those of the pending positions that wait for no image, and neither for the disk nor for a reader.
  [[nodiscard]] int ready() const {
    if (state != SequenceState::kRunning || is_paused) return 0;
    const size_t missing = first_missing_image();
    return missing < image_rows.size() ? std::max(0, request.images[missing].position - lease.computed) : pending();
  }

  // Calls `visit` with each run of a segment's rows that an image fills: its first row in the segment, and its values.
  void for_each_image_run(const Segment& segment, const std::function<void(int, std::span<const float>)>& visit) const;
  // For a rope with sections. Empty while no image has moved them from the positions themselves.
  [[nodiscard]] std::vector<RopePosition> rope_positions(int first, int count) const;

  // How the token after `position` is chosen. A drafter that draws its draft token in the same way gets the same noise.
  [[nodiscard]] SampleRequest draw_after(int position, int token_count) const {
    const SamplingSettings& settings = request.sampling;
    return {token_count,    settings.temperature, settings.top_k, settings.top_p,
            settings.min_p, settings.seed,        position,       penalties.adjustments()};
  }

  const Request request;
  std::vector<Token> tokens;          // the prompt, then the reply; an image's rows hold its key
  std::vector<ImageRows> image_rows;  // for each image, while it is about to be read
  const int max_length;
  Penalties penalties;
  KvLease lease;
  // The first position whose logits are still wanted. No KV from there on is taken from the cache.
  int next_scored;
  SequenceState state = SequenceState::kWaiting;
  bool is_paused = false;  // its tokens are not being read

  struct Reuse {
    std::optional<int> in_memory{};  // the tokens that were cached at its start; cleared once its reuse is reported
    bool has_tried_disk = false;     // since it last lost its pages
    bool got_saved_pages = false;
  } reuse;

  struct Grammar {
    int length;  // the tokens that it has been told of end here
    bool masks_asked = false;
    bool masks_late = false;    // so the sequence gets no scored row until they come
    std::vector<Mask> masks{};  // for the next token, then for the one after each draft token that the grammar allows
  } grammar{prompt_length()};

  struct Drafts {
    std::array<DraftRecord, 2> records{};  // of suffix drafts, and of the learned drafter
    int copy_distance = 0;                 // how far back the text lay that it last copied
  } drafts;

  struct Times {
    Clock::time_point arrived;
    std::optional<Clock::time_point> started{}, first_token{};
    Clock::duration passed_over{};  // the steps between those two that ran without it

    [[nodiscard]] Clock::duration prefill_until(Clock::time_point now) const {
      return first_token.value_or(now) - started.value_or(now) - passed_over;
    }
  } times;

  FinishEvent report;
};

}  // namespace rekindle
