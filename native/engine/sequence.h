// One request, from its arrival to its end. Nothing in it is used again for another.
#pragma once
#include <chrono>
#include <functional>
#include <optional>

#include "engine/kv_cache.h"
#include "engine/penalties.h"

namespace rekindle {

using Clock = std::chrono::steady_clock;

inline SessionId session_id(const std::string& name) {
  return name.empty() ? kNoSession : std::hash<std::string>()(name) | 1;
}

struct Sequence {
  Sequence(Request from, int context, Clock::time_point arrived)
      : request(std::move(from)),
        tokens(request.prompt),
        max_length(prompt_length() + std::min(request.max_tokens, context - prompt_length())),
        penalties(request.sampling, request.prompt),
        lease{session_id(request.session), request.resume_points},
        next_scored(request.score_prompt ? 0 : prompt_length() - 1),
        arrived(arrived) {
    lease.resume_points.push_back(prompt_length());
    report.id = request.id;
  }

  [[nodiscard]] int length() const { return static_cast<int>(tokens.size()); }
  [[nodiscard]] int prompt_length() const { return static_cast<int>(request.prompt.size()); }
  [[nodiscard]] int pending() const { return length() - lease.computed; }
  [[nodiscard]] std::span<const Token> first_tokens(int count) const { return std::span(tokens).first(count); }

  const Request request;
  std::vector<Token> tokens;  // the prompt, then the reply
  const int max_length;
  Penalties penalties;
  KvLease lease;
  // The first position whose logits are still wanted. No KV from there on is taken from the cache.
  int next_scored;

  std::vector<uint32_t> mask;  // for the next token, once it has come
  bool sits_out = false;       // its mask was late

  const Clock::time_point arrived;
  std::optional<Clock::time_point> started;
  std::optional<Clock::time_point> first_token;
  FinishEvent report;
};

}  // namespace rekindle
