// Two views of a stretch of a tile with the same members: read as they are used, or unpacked once for many tokens.
#pragma once
#include "device/cpu/simd/pairs.h"
#include "device/cpu/simd/prefetcher.h"

template <WeightType kType, Cache kPrefetchedInto = Cache::kSecond>
struct Packed {
  static constexpr Cache kCache = kPrefetchedInto;
  static constexpr Scheme kScheme = Format<kType>::kScheme;
  static constexpr bool kUnpacked = false, kPaired = false;
  static constexpr int kBytesPer32 = row_bytes(kType, kStretch) * kTileRows / 8, kLinesPer32 = (kBytesPer32 + 63) / 64;
  const std::byte* stretch;

  // The compiler would keep words that two sub-blocks share on the stack. Loading them again is cheaper.
  [[nodiscard]] SIMD_INLINE Packed afresh() const {
    Packed copy = *this;
    asm volatile("" : "+r"(copy.stretch));
    return copy;
  }
  [[nodiscard]] SIMD_INLINE Format<kType> rows(int half) const {
    Format<kType> format;
    format.stretch = stretch;
    format.half = half;
    return format;
  }
  // Vector i of sub-block s: a float for each row, four codes, or the even or the odd two of four codes as shorts.
  [[nodiscard]] SIMD_INLINE Ints vector(int s, int i, int half) const {
    if constexpr (kScheme.scaling == Scaling::kNone) {
      return (Ints)rows(half).weights(32 * s + i);
    } else if constexpr (kScheme.run > 0) {
      return rows(half).codes(s, i);
    } else {
      const Ints codes = rows(half).codes(s, i / 2);
      return (Ints)((Shorts)(i % 2 == 0 ? shift_left(codes, 8) : codes) >> 8);
    }
  }
  // Sums of 16 bits are widened and scaled by one instruction, which wants the scale in both shorts.
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int i, int half) const {
    const Ints scale = rows(half).sub_scale(i);
    return !kHasByteDot && kScheme.run > 0 ? short_pair(scale, scale) : scale;
  }
  [[nodiscard]] SIMD_INLINE Ints offsets(int pair, int half) const { return rows(half).offsets(pair); }
  [[nodiscard]] SIMD_INLINE Reals scale(int s, int half) const { return rows(half).scale(s); }
  [[nodiscard]] SIMD_INLINE Reals offset_scale(int s, int half) const { return rows(half).offset_scale(s); }
};

template <Scheme kScheme>
inline constexpr int kVectorsPer32 = kScheme.scaling == Scaling::kNone ? 32
                                     : kScheme.run == 0                ? 16
                                                                       : 8;

template <Scheme kSchemeOfType, bool kInPairs>
class Unpacked {
 public:
  static constexpr Scheme kScheme = kSchemeOfType;
  static constexpr bool kUnpacked = true, kPaired = kInPairs;

  template <WeightType kType>
  SIMD_INLINE void fill(Packed<kType> from, int sub_blocks, Prefetcher& ahead) {
    if constexpr (kScheme.scaling == Scaling::kPer256) {
      UNROLLED for (int s = 0; s < 8; s++) fill_vectors(from.afresh(), s, ahead);
      fill_scales(from, 0);
      UNROLLED for (int half = 0; half < 2; half++) {
        UNROLLED for (int i = 0; i < kStretch / kScheme.scale_span; i++) {
          sub_scales_[i][half] = from.sub_scale(i, half);
          if constexpr (kScheme.offset) {
            if (i % 2 == 0) offsets_[i / 2][half] = from.offsets(i / 2, half);
          }
        }
        if constexpr (kPaired) {
          Ints term{};
          UNROLLED for (int s = 0; s < 8; s++) term += weight_terms_[s][half] * sub_scales_[s][half];
          weight_terms_[0][half] = term;
        }
      }
    } else {
      for (int s = 0; s < sub_blocks; s++) {
        fill_vectors(from.afresh(), s, ahead);
        if constexpr (kScheme.scaling == Scaling::kPer32) fill_scales(from, s);
      }
    }
  }

  [[nodiscard]] SIMD_INLINE const Unpacked& afresh() const { return *this; }
  [[nodiscard]] SIMD_INLINE Ints vector(int s, int i, int half) const { return vectors_[s][i][half]; }
  [[nodiscard]] SIMD_INLINE Ints sub_scale(int i, int half) const { return sub_scales_[i][half]; }
  [[nodiscard]] SIMD_INLINE Ints offsets(int pair, int half) const { return offsets_[pair][half]; }
  [[nodiscard]] SIMD_INLINE Reals scale(int s, int half) const { return scales_[s][half]; }
  [[nodiscard]] SIMD_INLINE Reals offset_scale(int s, int half) const { return offset_scales_[s][half]; }
  // What pairs add to sub-block s, negated. With kPer256, the first stands for the whole stretch. With kPer32 it
  // sits in the low bits of kRounder, so that one exact addition both converts the sum and brings in the inputs' term.
  [[nodiscard]] SIMD_INLINE Ints weight_term(int s, int half) const { return weight_terms_[s][half]; }

 private:
  template <WeightType kType>
  SIMD_INLINE void fill_vectors(Packed<kType> from, int s, Prefetcher& ahead) {
    ahead.step();
    if constexpr (kPaired) {
      UNROLLED for (int half = 0; half < 2; half++) {
        Ints term{};
        UNROLLED for (int g = 0; g < 4; g++) {
          const Ints first = vectors_[s][g][half] = shift_codes(from.vector(s, g, half), kFirstShift);
          const Ints second = vectors_[s][g + 4][half] = shift_codes(from.vector(s, g + 4, half), kSecondShift);
          term = add_byte_dot(term, first, second);
        }
        weight_terms_[s][half] = kScheme.scaling == Scaling::kPer32 ? (Ints)splat(kRounder) - term : -term;
      }
    } else {
      UNROLLED for (int i = 0; i < kVectorsPer32<kScheme>; i++) {
        UNROLLED for (int half = 0; half < 2; half++) vectors_[s][i][half] = from.vector(s, i, half);
      }
      if constexpr (kDotsByLane && kScheme.run > 0) arrange(vectors_[s]);
    }
  }

  template <WeightType kType>
  SIMD_INLINE void fill_scales(Packed<kType> from, int s) {
    UNROLLED for (int half = 0; half < 2; half++) {
      scales_[s][half] = from.scale(s, half);
      if constexpr (kScheme.offset || (kScheme.scaling == Scaling::kPer32 && kScheme.scale_span == 16))
        offset_scales_[s][half] = from.offset_scale(s, half);
    }
  }

  Ints vectors_[8][kVectorsPer32<kScheme>][2];
  Ints sub_scales_[16][2];
  Ints offsets_[8][2];
  Ints weight_terms_[8][2];
  Reals scales_[8][2];
  Reals offset_scales_[8][2];
};
