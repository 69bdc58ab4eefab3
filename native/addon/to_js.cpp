#include <algorithm>
#include <array>

#include "addon/convert.h"
#include "host/heartbeat.h"
#include "host/machine.h"

namespace rekindle::addon {
namespace {

template <class Item, class Convert>
Napi::Array array_of(Napi::Env env, const std::vector<Item>& items, Convert convert) {
  Napi::Array array = Napi::Array::New(env, items.size());
  for (uint32_t i = 0; i < items.size(); i++) array.Set(i, convert(items[i]));
  return array;
}

template <class Item>
Napi::Array array_of(Napi::Env env, const std::vector<Item>& items) {
  return array_of(env, items, [](const Item& item) { return item; });
}

Napi::Float32Array from_floats(Napi::Env env, const std::vector<float>& values) {
  Napi::Float32Array array = Napi::Float32Array::New(env, values.size());
  std::copy(values.begin(), values.end(), array.Data());
  return array;
}

Napi::Object from_candidate(Napi::Env env, const Candidate& candidate, bool scored) {
  Napi::Object object = Napi::Object::New(env);
  object["id"] = candidate.token;
  if (scored) object["logprob"] = candidate.logprob;
  return object;
}

Napi::Object from_token(Napi::Env env, const OutputToken& token) {
  Napi::Object object = from_candidate(env, token.sample.chosen, token.scored);
  object["prompt"] = token.prompt;
  if (token.scored) {
    object["alternatives"] = array_of(env, token.sample.alternatives,
                                      [&](const Candidate& other) { return from_candidate(env, other, true); });
  }
  if (!token.logits.empty()) object["logits"] = from_floats(env, token.logits);
  return object;
}

Napi::Object from_draft_logits(Napi::Env env, const DraftLogits& row) {
  Napi::Object object = Napi::Object::New(env);
  object["position"] = row.position;
  object["index"] = row.index;
  object["logits"] = from_floats(env, row.logits);
  object["token"] = row.token;
  object["confidence"] = row.confidence;
  return object;
}

void fill(Napi::Object& object, const TokensEvent& event) {
  object["kind"] = "tokens";
  object["id"] = event.id;
  object["tokens"] =
      array_of(object.Env(), event.tokens, [&](const OutputToken& token) { return from_token(object.Env(), token); });
}

void fill(Napi::Object& object, const ProgressEvent& event) {
  object["kind"] = "progress";
  object["id"] = event.id;
  object["cachedTokens"] = event.cached_tokens;
  object["processedTokens"] = event.processed_tokens;
  object["prefillMs"] = event.prefill_ms;
}

void fill(Napi::Object& object, const MaskEvent& event) {
  object["kind"] = "mask";
  object["id"] = event.id;
  object["accepted"] = array_of(object.Env(), event.accepted);
  object["draftTokens"] = array_of(object.Env(), event.draft_tokens);
}

void fill(Napi::Object& object, const PixelsEvent& event) {
  object["kind"] = "pixels";
  object["id"] = event.id;
  object["picture"] = event.image;
}

void fill(Napi::Object& object, const FinishEvent& event) {
  constexpr std::array kFinishes{"stop", "length", "cancelled", "failed"};
  constexpr std::array kReasons{"new", "exact_prefix", "equal", "mismatch", "window_evicted", "snapshot"};
  object["kind"] = "finish";
  object["id"] = event.id;
  object["finish"] = kFinishes[static_cast<size_t>(event.finish)];
  if (!event.error.empty()) object["error"] = event.error;
  if (event.stop_token >= 0) object["stopToken"] = event.stop_token;
  object["cachedTokens"] = event.cached_tokens;
  object["restoredTokens"] = event.restored_tokens;
  object["processedTokens"] = event.processed_tokens;
  object["matchedTokens"] = event.matched_tokens;
  object["diverged"] = event.diverged;
  object["reuse"] = kReasons[static_cast<size_t>(event.reuse)];
  object["queueMs"] = event.queue_ms;
  object["prefillMs"] = event.prefill_ms;
  object["decodeMs"] = event.decode_ms;
  object["draftedTokens"] = event.drafted_tokens;
  object["acceptedTokens"] = event.accepted_tokens;
  object["pictureRows"] = array_of(object.Env(), event.image_rows,
                                   [&](const std::vector<float>& rows) { return from_floats(object.Env(), rows); });
  object["draftLogits"] = array_of(object.Env(), event.draft_logits,
                                   [&](const DraftLogits& row) { return from_draft_logits(object.Env(), row); });
}

void fill(Napi::Object& object, const FatalEvent& event) {
  object["kind"] = "fatal";
  object["error"] = event.error;
}

void fill(Napi::Object& object, const WarningEvent& event) {
  object["kind"] = "warning";
  object["warning"] = event.warning;
}

Napi::Object from_disk(Napi::Env env, const DiskStats& stats) {
  Napi::Object object = Napi::Object::New(env);
  object["bytes"] = stats.bytes;
  object["budgetBytes"] = stats.budget_bytes;
  object["savedPages"] = stats.saved_pages;
  object["restoredPages"] = stats.restored_pages;
  object["setAsideFiles"] = stats.set_aside_files;
  object["skippedPages"] = stats.skipped_pages;
  object["savedSnapshots"] = stats.saved_snapshots;
  object["restoredSnapshots"] = stats.restored_snapshots;
  object["saving"] = stats.saving;
  return object;
}

Napi::Object from_card(Napi::Env env, const CardReport& card) {
  Napi::Object object = Napi::Object::New(env);
  object["firstLayer"] = card.first_layer;
  object["layers"] = card.layers;
  object["bytes"] = card.bytes();
  object["weightBytes"] = card.weight_bytes;
  object["cacheBytes"] = card.cache_bytes;
  object["stagingBytes"] = card.staging_bytes;
  object["kvBytes"] = card.kv_bytes;
  object["workBytes"] = card.work_bytes;
  object["reservedBytes"] = card.reserved_bytes;
  object["spilledDenseLayers"] = card.spilled_dense_layers;
  object["spilledExpertLayers"] = card.spilled_expert_layers;
  object["cachedExperts"] = card.cached_experts;
  object["experts"] = card.experts;
  return object;
}

Napi::Object from_traffic(Napi::Env env, const Traffic& traffic) {
  Napi::Object object = Napi::Object::New(env);
  object["hits"] = traffic.hits;
  object["misses"] = traffic.misses;
  object["fetchedBytes"] = traffic.fetched_bytes;
  object["cpuBytes"] = traffic.cpu_bytes;
  return object;
}

}  // namespace

// The planner counts the CPU as a card, and a user does not.
Napi::Value from_plan(Napi::Env env, const PlanReport& plan) {
  const bool on_cpu = plan.device.starts_with("cpu");
  Napi::Object object = Napi::Object::New(env);
  object["device"] = plan.device;
  object["context"] = plan.context;
  object["chunkTokens"] = plan.chunk_tokens;
  object["hostBytes"] = on_cpu ? plan.cards.front().weight_bytes : plan.host_bytes;
  object["memoryBytes"] = plan.main_memory_bytes;
  object["embeddingOnHost"] = plan.embedding_on_host;
  object["whole"] = std::ranges::none_of(plan.cards, &CardReport::staging_bytes);
  object["tokenGpuBytes"] = on_cpu ? 0 : plan.read_on_cards;
  object["tokenHostBytes"] = on_cpu ? plan.read_on_cards : plan.read_on_host;
  object["kvBytes"] = plan.kv_bytes;
  object["cards"] = array_of(env, on_cpu ? std::vector<CardReport>() : plan.cards,
                             [&](const CardReport& card) { return from_card(env, card); });
  object["notes"] = array_of(env, plan.notes);
  return object;
}

Napi::Value from_events(Napi::Env env, const std::vector<Event>& events) {
  return array_of(env, events, [&](const Event& event) {
    Napi::Object object = Napi::Object::New(env);
    std::visit([&](const auto& known) { fill(object, known); }, event);
    return object;
  });
}

Napi::Value from_facts(Napi::Env env, const Runtime& runtime) {
  std::vector<std::string> notes = runtime.opened.notes;
  notes.insert(notes.end(), runtime.model.plan.notes.begin(), runtime.model.plan.notes.end());
  Napi::Object object = Napi::Object::New(env);
  object["device"] = runtime.model.plan.device;
  object["plan"] = from_plan(env, runtime.model.plan);
  if (runtime.model.bus_rate > 0) object["busBytesPerSecond"] = runtime.model.bus_rate;
  object["maxContext"] = runtime.model.network->shape().limits.context;
  object["weightBytes"] = runtime.model.weight_bytes;
  object["towerBytes"] = runtime.model.tower_bytes;
  object["kvBytes"] = runtime.model.plan.kv_bytes;
  if (const StateCounts counts = runtime.model.network->shape().states; counts.running > 0) {
    Napi::Object states = Napi::Object::New(env);
    states["bytes"] = runtime.model.state_bytes;
    states["running"] = counts.running;
    states["snapshots"] = counts.snapshots;
    object["states"] = states;
  }
  object["notes"] = array_of(env, notes);
  return object;
}

Napi::Value from_stats(Napi::Env env, const EngineStats& stats) {
  Napi::Object object = Napi::Object::New(env);
  object["waiting"] = stats.waiting;
  object["running"] = stats.running;
  object["sessions"] = stats.sessions;
  object["totalPages"] = stats.total_pages;
  object["freePages"] = stats.free_pages;
  object["cachedPages"] = stats.cached_pages;
  object["steps"] = stats.steps;
  object["preemptions"] = stats.preemptions;
  object["encodedPictures"] = stats.encoded_images;
  if (stats.disk) object["disk"] = from_disk(env, *stats.disk);
  object["heldPages"] = stats.held_pages;
  object["snapshots"] = stats.snapshots.kept;
  if (stats.traffic) object["traffic"] = from_traffic(env, *stats.traffic);
  object["heartbeats"] = heartbeats.load();
  return object;
}

Napi::Value from_device(Napi::Env env, const OpenedDevice& opened) {
  Napi::Object object = Napi::Object::New(env);
  object["device"] = opened.device->description();
  object["notes"] = array_of(env, opened.notes);
  object["freeBytes"] = opened.device->free_bytes();
  if (!opened.device->traits().shares_host_memory) {
    object["cardBytes"] = array_of(env, opened.all(), [](const Device* card) { return card->free_bytes(); });
    object["pinnableBytes"] = pinnable_bytes(available_memory());
  }
  object["checkedCases"] = opened.checked_cases;
  object["checkMs"] = opened.check_ms;
  return object;
}

}  // namespace rekindle::addon
