#include "device/cpu/kv_writer.h"

#include <algorithm>
#include <array>

namespace rekindle::cpu {
namespace {

static_assert(kMaxHeadSize == kLargestHostHead);

template <class Value>
void spread(const Value* values, int count, Value* out, ptrdiff_t stride) {
  if (stride == 1) {
    std::copy_n(values, count, out);
  } else {
    for (int i = 0; i < count; i++) out[i * stride] = values[i];
  }
}

}  // namespace

const float* KvWriter::angles_for(const HostRope& rope, const Batch& batch) {
  std::vector<float>& angles = angles_[&rope];
  if (!angles.empty()) return angles.data();
  const size_t size = 2 * rope.spec.frequencies.size();
  angles.resize(batch.tokens.size() * size);
  for (const Segment& segment : batch.segments) {
    pool_.for_each(segment.rows, [&](int i, int /*thread*/) {
      rope.angles(segment.rope_position(i), &angles[(segment.first_row + i) * size]);
    });
  }
  return angles.data();
}

void KvWriter::keep(const float* values, const HostKvVector& place) const {
  std::array<uint16_t, kMaxHeadSize> rounded;
  if (place.type == KvType::kF16) {
    kernels_.to_halves(values, place.size, rounded.data());
    return spread(rounded.data(), place.size, halves(place.first), place.stride);
  }
  std::array<int8_t, kMaxHeadSize> codes;
  kernels_.to_bytes(values, place.size, codes.data(), rounded.data());
  spread(codes.data(), place.size, reinterpret_cast<int8_t*>(place.first), place.stride);
  spread(rounded.data(), place.size / kKvBlock, place.scales, place.stride);
}

void KvWriter::rotate_and_store(const StoreKvOp& op, const float* angles, const Segment& segment, int kv_head,
                                int first, int end) const {
  const HostKvStore& store = host(op.kv);
  const auto* rope = static_cast<const HostRope*>(op.rope);
  const int size = store.shape.head_size, kv_heads = store.shape.kv_heads, group = op.heads / kv_heads;
  const int queries = kv_head * group * size, key = (op.heads + kv_head) * size, value = key + kv_heads * size;
  for (int i = first; i < end; i++) {
    const int row = segment.first_row + i, position = segment.position + i, slot = position % kPageTokens;
    if (i + 2 < end) {
      // Rows lie too far apart for the hardware to follow.
      const float* later = host(op.qkv).row(row + 2);
      prefetch(later + queries, group * size);
      if (!op.queries_only) prefetch(later + key, size), prefetch(later + value, size);
    }
    const auto normalize = [&](float* head, const HeadNorm& norm) {
      if (norm.weight != nullptr) kernels_.normalize(head, host(*norm.weight).row(0), size, norm.epsilon, head);
    };
    const auto place = [&](float* head, const HeadNorm& norm) {
      normalize(head, norm);
      if (rope == nullptr) return;
      const int pairs = static_cast<int>(rope->spec.frequencies.size());
      kernels_.rotate(head, angles + static_cast<size_t>(row) * 2 * pairs, pairs, rope->spec.adjacent_pairs);
    };
    float* values = host(op.qkv).row(row);
    for (int query = 0; query < group; query++) place(values + queries + query * size, op.query_norm);
    grow_queries(op.query_growth, position, std::span(values + queries, group * size));
    if (op.queries_only) continue;
    place(values + key, op.key_norm);
    normalize(values + value, op.value_norm);

    const PageId page = segment.page_tables[op.kv.page_group][position / kPageTokens];
    keep(values + key, store.key(page, op.kv.layer, kv_head, slot));
    keep(values + value, store.value(page, op.kv.layer, kv_head, slot));
  }
}

void KvWriter::run(const StoreKvOp& op, const Batch& batch) {
  const float* angles = op.rope != nullptr ? angles_for(static_cast<const HostRope&>(*op.rope), batch) : nullptr;
  const int strips = pages_for(static_cast<int>(batch.tokens.size()));
  pool_.for_each(host(op.kv).shape.kv_heads * strips, [&](int task, int /*thread*/) {
    const int begin = task % strips * kPageTokens, end = begin + kPageTokens;
    for (const Segment& segment : batch.segments) {
      rotate_and_store(op, angles, segment, task / strips, std::max(0, begin - segment.first_row),
                       std::min(segment.rows, end - segment.first_row));
    }
  });
}

}  // namespace rekindle::cpu
