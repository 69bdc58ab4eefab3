#include <cmath>

#include "model/blocks/block.h"

namespace rekindle {
namespace {

RopeSpec read_rope(const Field& spec, int head_size) {
  RopeSpec rope{spec["frequencies"].list<double>(), spec["scale"].as<float>(),
                spec["pairing"].choice({"halves", "adjacent"}) == 1};
  spec["frequencies"].require(!rope.frequencies.empty() && 2 * std::ssize(rope.frequencies) <= head_size,
                              "one for each rotated pair of a head");
  if (const Field sections = spec["sections"]; sections.present())
    rope.sections = {sections["height"].integer(0, head_size), sections["width"].integer(0, head_size)};
  return rope;
}

class Attention final : public Mixer {
 public:
  Attention(const Field& spec, Parts& parts)
      : parts_(parts),
        heads_(spec["heads"].integer(1, 1024)),
        kv_heads_(spec["kvHeads"].integer(1, heads_)),
        head_size_(spec["headSize"].integer(1, 1024)),
        window_(spec["window"].present() ? spec["window"].integer(1, kMaxPositions) : 0),
        causal_(spec["causal"].value_or(true)),
        whole_images_(spec["wholeImages"].value_or(false)),
        score_divisor_(spec["scale"].present() ? 1 / spec["scale"].as<float>()
                                               : std::sqrt(static_cast<float>(head_size_))),
        shares_kv_(spec["sharedKv"].present()),
        kv_layer_(shares_kv_ ? parts.kv.share(spec["sharedKv"], {window_, kv_heads_, head_size_}, heads_)
                             : parts.kv.add({window_, kv_heads_, head_size_}, heads_)),
        attended_(parts.scratch.input("attended", heads_ * head_size_)) {
    spec["kvHeads"].require(heads_ % kv_heads_ == 0, "a divisor of the " + std::to_string(heads_) + " heads");
    const int queries = heads_ * head_size_, keys = shares_kv_ ? 0 : kv_heads_ * head_size_;
    parts.whole_images |= whole_images_;
    Weights& weights = parts.weights;
    query_ = weights.linear(spec["query"], queries, parts.normed);
    if (!shares_kv_) {
      key_ = weights.linear(spec["key"], keys, parts.normed);
      value_ = spec["value"].present() ? weights.linear(spec["value"], keys, parts.normed) : key_;
      key_norm_ = weights.norm(spec["keyNorm"], head_size_);
      value_norm_ = weights.norm(spec["valueNorm"], head_size_);
      kv_ = parts.scratch.floats("kv", 2 * keys);
    }
    if (spec["gate"].present()) gate_ = weights.linear(spec["gate"], queries, parts.normed);
    output_ = weights.linear(spec["output"], parts.width, attended_);
    query_norm_ = weights.norm(spec["queryNorm"], head_size_);
    sinks_ = weights.vector(spec["sinks"], heads_);
    if (spec["rope"].present()) rope_ = parts.kv.rope(read_rope(spec["rope"], head_size_));
    if (const Field growth = spec["queryGrowth"]; growth.present())
      query_growth_ = {growth["rate"].as<float>(), growth["period"].integer(1, kMaxPositions)};
    qkv_ = parts.scratch.floats("qkv", (gate_ ? 2 : 1) * queries + 2 * keys);
  }

  void run(Device& device, Floats& output) const override {
    std::array<Projection, kMaxProjections> projections{};
    size_t count = 0;
    for (const Linear* linear : {&query_, &key_, &value_, &gate_}) {
      if (*linear) projections[count++] = linear->get();
    }
    device.matmul({std::span(projections).first(count), *parts_.normed.operand, *qkv_});
    store(device, *qkv_, heads_);
    device.attend({*qkv_, heads_, parts_.kv.at(kv_layer_), *attended_.operand, score_divisor_, window_, causal_,
                   static_cast<bool>(gate_), sinks_.get(), whole_images_});
    device.matmul({std::array{output_.get()}, *attended_.operand, output});
  }

  [[nodiscard]] bool remembers() const override { return !shares_kv_; }

  void remember(Device& device) const override {
    if (shares_kv_) return;
    device.matmul({std::array{key_.get(), value_.get()}, *parts_.normed.operand, *kv_});
    store(device, *kv_, 0);
  }

 private:
  void store(Device& device, Floats& rows, int heads) const {
    device.store_kv({rows,
                     heads,
                     parts_.kv.at(kv_layer_),
                     rope_.get(),
                     {query_norm_.weight.get(), query_norm_.epsilon},
                     {key_norm_.weight.get(), key_norm_.epsilon},
                     query_growth_,
                     {value_norm_.weight.get(), value_norm_.epsilon},
                     shares_kv_});
  }

  const Parts& parts_;
  const int heads_, kv_heads_, head_size_, window_;
  const bool causal_, whole_images_;
  const float score_divisor_;
  const bool shares_kv_;
  const int kv_layer_;
  Input& attended_;
  Linear query_, key_, value_, gate_, output_;
  Norm query_norm_, key_norm_, value_norm_;
  QueryGrowth query_growth_;
  Later<Floats> sinks_, qkv_, kv_;
  Later<Rope> rope_;
};

}  // namespace

std::unique_ptr<Mixer> make_attention(const Field& spec, Parts& parts) {
  return std::make_unique<Attention>(spec, parts);
}

}  // namespace rekindle
