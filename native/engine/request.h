// What goes into the engine and what comes out. src/worker/addon.ts explains the fields.
#pragma once
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "device/host_access.h"
#include "device/sampling.h"

namespace rekindle {

using RequestId = int64_t;
using Mask = std::vector<uint32_t>;

struct SamplingSettings {
  float temperature = 0;
  float top_p = 1;
  int top_k = 0;
  float min_p = 0;
  uint64_t seed = 0;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  float repetition_penalty = 1;
  std::vector<std::pair<Token, float>> logit_bias;
  int repetition_window = 0;
};

using ImageKey = std::array<uint32_t, 8>;
using ImageRows = std::shared_ptr<const std::vector<float>>;

struct Image {
  int position;
  int rows;
  int width;
  int height;
  ImageKey key;

  [[nodiscard]] int end() const { return position + rows; }
};

struct Request {
  RequestId id = 0;
  std::vector<Token> prompt;
  int max_tokens = 0;
  std::vector<Token> stop_tokens;
  SamplingSettings sampling;
  int top_logprobs = -1;
  bool score_prompt = false;
  bool return_logits = false;
  bool constrained = false;
  std::string session;
  std::vector<int> resume_points;
  bool speculate = true;
  std::vector<Image> images;
  int system_end = 0;
  bool uses_cache = true;
  bool reports_progress = false;
  bool pins_session = true;
};

enum class ReuseReason : uint8_t { kNew, kExactPrefix, kEqual, kMismatch, kWindowEvicted, kSnapshot };
enum class Finish : uint8_t { kStop, kLength, kCancelled, kFailed };

struct OutputToken {
  Sample sample;
  bool scored = false;  // it has log-probabilities
  bool prompt = false;
  std::vector<float> logits;
};

struct TokensEvent {
  RequestId id;
  std::vector<OutputToken> tokens;
  bool first = false;  // it has the first generated token
};

struct ProgressEvent {
  RequestId id;
  int cached_tokens;
  int processed_tokens;  // with the cached ones
  double prefill_ms;
};

struct MaskEvent {
  RequestId id;
  std::vector<Token> accepted;
  std::vector<Token> draft_tokens;
};

struct PixelsEvent {
  RequestId id;
  int image;
};

struct DraftLogits {
  int position;  // of the draft's first token
  int index;     // within the draft
  std::vector<float> logits;
  Token token;
  float confidence;
};

struct FinishEvent {
  RequestId id = 0;
  Finish finish = Finish::kFailed;
  std::string error;
  Token stop_token = -1;
  int cached_tokens = 0;
  int restored_tokens = 0;
  int processed_tokens = 0;
  int matched_tokens = 0;
  bool diverged = false;
  ReuseReason reuse = ReuseReason::kNew;
  double queue_ms = 0;
  double prefill_ms = 0;
  double decode_ms = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  std::vector<DraftLogits> draft_logits;
  std::vector<std::vector<float>> image_rows;
};

struct FatalEvent {
  std::string error;
};

struct WarningEvent {
  std::string warning;
};

using Event = std::variant<TokensEvent, ProgressEvent, MaskEvent, PixelsEvent, FinishEvent, FatalEvent, WarningEvent>;

struct DiskStats {
  size_t bytes = 0;
  size_t budget_bytes = 0;
  int64_t saved_pages = 0;
  int64_t restored_pages = 0;
  int64_t set_aside_files = 0;
  int64_t skipped_pages = 0;
  bool saving = false;
  int64_t saved_snapshots = 0;
  int64_t restored_snapshots = 0;
};

struct SnapshotStats {
  int kept = 0;
  int free = 0;
  int running_states = 0;  // that sequences hold
};

struct EngineStats {
  int waiting = 0;
  int running = 0;
  int sessions = 0;
  int total_pages = 0;
  int free_pages = 0;
  int cached_pages = 0;
  int held_pages = 0;  // by running requests; they may be cached too
  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t encoded_images = 0;
  std::optional<DiskStats> disk{};
  SnapshotStats snapshots{};
  std::optional<Traffic> traffic{};
};

}  // namespace rekindle
