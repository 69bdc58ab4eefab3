// Weights and their inputs in the order that the tensor cores want, so that every load is 16 coalesced bytes.
// Throughout, lane 4g + t holds token g of an input tile, and rows g and g + 8 of a weight tile.
#pragma once
#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "device/cuda/kernels/sizes.h"

namespace rekindle::cuda {

// 8-bit inputs with a scale for each 256, for the types whose blocks are that long.
struct CoarseInput {
  static constexpr int kValues = kBlock;
  uint4 codes[4][32];  // a lane's word j holds values 16j + 4t to 16j + 4t + 3
  uint32_t sums[32];   // for each token, the 8 sums of 32 codes: 8 bytes of sum % 64, then 8 of sum / 64
  float scale[kTileTokens];
};

// 8-bit inputs with a scale for each 32, for the types whose blocks are that long.
struct FineInput {
  static constexpr int kValues = kBlock;
  uint4 codes[4][32];
  float scales[8][kTileTokens];
};

// f16 inputs, for float weights. The scale is a power of two that keeps them in range.
struct HalfInput {
  static constexpr int kValues = kBlock / 2;
  uint4 values[4][32];  // a lane's vector i holds values 32i + 8t to 32i + 8t + 7
  float scale[kTileTokens];
};

// An operand's tiles, as [token / 8][tile along the row], in each form that a reader needs. The others are null.
struct OperandView {
  CoarseInput* coarse;
  FineInput* fine;
  HalfInput* half;
  int blocks;
};

// The codes of 16 rows by 256 values, with words as in CoarseInput.
struct Codes4 {
  uint4 words[4][32];  // row g in the low nibbles, row g + 8 in the high
};
struct Codes5 {
  Codes4 low;
  uint4 fifth[32];  // in each byte of word j / 4: bit j % 4 for row g, and bit 4 + j % 4 for row g + 8
};
struct Codes8 {
  uint4 words[8][32];  // row g, then row g + 8
};

// A weight tile takes the same bytes as its values do in the file, unless it says otherwise.
template <WeightType kType>
struct KTile {
  using Input = CoarseInput;
  using Codes = std::conditional_t<kType == WeightType::Q5_K, Codes5, Codes4>;
  Codes codes;
  uint4 header[kTileRows];  // d, dmin and scales, as in the file
};

struct Q6KTile {
  using Input = CoarseInput;
  // Three words hold a lane's four operands for 32 values. Three operands lie in the top 6 bits of the bytes, and so
  // read as signed bytes of 4 * code. The fourth is spread over the low 2 bits.
  uint4 codes[6][32];
  uint4 scales[kTileRows];
  uint32_t d[8];  // rows g and g + 8
};

struct IQ4XSTile {
  using Input = CoarseInput;
  Codes4 codes;
  uint2 header[kTileRows];  // d, scales_h and scales_l, as in the file
};

struct Q2KTile {
  using Input = CoarseInput;
  uint4 codes[2][32];  // a byte of word j / 2 has 2 bits each of row g and row g + 8, for an even j and then an odd one
  uint4 scales[kTileRows];
  uint32_t d[kTileRows];  // with dmin
};

// Q3_K and IQ1_TABLE. Its scales are bytes, which makes it 3.6% larger.
template <WeightType kType>
struct ThreeBitTile {
  using Input = CoarseInput;
  // A word of selectors has a nibble for each of four codes of row g, then of row g + 8. Three words hold four of them:
  // three in the low 3 bits of their nibbles, and the fourth in the top bits.
  uint4 codes[3][32];
  uint4 scales[kTileRows];
  uint32_t d[8];  // rows g and g + 8
};

// IQ3_XXS stores its eighth sign, which makes it 4.1% larger.
template <WeightType kType>
struct Iq3Tile {
  using Input = CoarseInput;
  static constexpr bool kHasNinthBit = kType == WeightType::IQ3_S;
  // A lane has 32 entries: 2j is for its word j of row g, and 2j + 1 for row g + 8. Its first 8 words have a byte of
  // each entry's index into the grid, and its last 4 a nibble of signs.
  uint4 codes[3][32];
  static constexpr int kScales = 0, kD = 16, kNinthBits = 24;  // a word for each row, for each g, and for each lane
  uint32_t rest[kHasNinthBit ? 56 : 24];
};

// Two neighbouring lanes share each row of a grid, and so their codes.
template <WeightType kType>
struct Iq2Tile {
  using Input = CoarseInput;
  // Word j of a pair of lanes has an entry for row g, then one for row g + 8: 9 bits of an index and 7 signs.
  // IQ2_XXS needs only 8, and the ninth is bit j of the scales of half of the row: the first half in the first pair.
  uint4 codes[4][16];
  // A word for each g, two of scales for each row, and two for each pair. Those have the tenth bit of each entry's
  // index and its eighth sign: bit j for row g, and bit 16 + j for row g + 8.
  static constexpr int kD = 0, kScales = 8, kHighBits = 40;
  uint32_t rest[kType == WeightType::IQ2_XXS ? 8 : kType == WeightType::IQ2_XS ? 40 : 72];
};

template <WeightType kType>
struct FineTile {
  using enum WeightType;
  using Input = FineInput;
  static constexpr bool kHasMinimum = kType == Q4_1 || kType == Q5_1;
  static constexpr bool kHasTable = kType == IQ4_NL || kType == MXFP4 || kType == FP4;
  static constexpr bool kHasTwoScales = kHasMinimum || kType == FP4;
  static constexpr int kOffset = kType == Q4_0 ? 8 : (kType == Q5_0 ? 16 : 0);  // comes off every code
  using Codes =
      std::conditional_t<kType == Q8_0, Codes8, std::conditional_t<kType == Q5_0 || kType == Q5_1, Codes5, Codes4>>;
  using Scales = std::conditional_t<kType == MXFP4, uint2, uint4>;  // 8 exponents or 8 halves
  Codes codes;
  Scales scales[kHasTwoScales ? 2 : 1][kTileRows];  // d, then m or the d of the second 16 values
};

template <WeightType kType>
struct FloatTile {
  using Input = HalfInput;
  static constexpr int kVectors = kType == WeightType::F32 ? 2 : 1;  // for 8 values
  uint4 values[2][4][kVectors][32];                                  // [row / 8], then as in HalfInput
};

// Lets nvcc accept a visitor that runs only on the host, or only on the device.
#ifdef __CUDACC__
#define VISITS_ON_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define VISITS_ON_EITHER_SIDE
#endif

template <class T>
struct Tag {};

// Calls visit(Tag<Tile>) with the tile of a type. The first three take only the types that read one form of input.
VISITS_ON_EITHER_SIDE
template <class Visit>
__host__ __device__ __forceinline__ void visit_tile(Tag<CoarseInput>, WeightType type, Visit visit) {
  using enum WeightType;
  if (type == Q4_K) return visit(Tag<KTile<Q4_K>>{});
  if (type == Q6_K) return visit(Tag<Q6KTile>{});
  if (type == Q5_K) return visit(Tag<KTile<Q5_K>>{});
  if (type == IQ4_XS) return visit(Tag<IQ4XSTile>{});
  if (type == Q2_K) return visit(Tag<Q2KTile>{});
  if (type == Q3_K) return visit(Tag<ThreeBitTile<Q3_K>>{});
  if (type == IQ1_TABLE) return visit(Tag<ThreeBitTile<IQ1_TABLE>>{});
  if (type == IQ3_S) return visit(Tag<Iq3Tile<IQ3_S>>{});
  if (type == IQ3_XXS) return visit(Tag<Iq3Tile<IQ3_XXS>>{});
  if (type == IQ2_S) return visit(Tag<Iq2Tile<IQ2_S>>{});
  if (type == IQ2_XS) return visit(Tag<Iq2Tile<IQ2_XS>>{});
  if (type == IQ2_XXS) return visit(Tag<Iq2Tile<IQ2_XXS>>{});
}

VISITS_ON_EITHER_SIDE
template <class Visit>
__host__ __device__ __forceinline__ void visit_tile(Tag<FineInput>, WeightType type, Visit visit) {
  using enum WeightType;
  if (type == Q8_0) return visit(Tag<FineTile<Q8_0>>{});
  if (type == Q4_0) return visit(Tag<FineTile<Q4_0>>{});
  if (type == Q4_1) return visit(Tag<FineTile<Q4_1>>{});
  if (type == Q5_0) return visit(Tag<FineTile<Q5_0>>{});
  if (type == Q5_1) return visit(Tag<FineTile<Q5_1>>{});
  if (type == IQ4_NL) return visit(Tag<FineTile<IQ4_NL>>{});
  if (type == MXFP4) return visit(Tag<FineTile<MXFP4>>{});
  if (type == FP4) return visit(Tag<FineTile<FP4>>{});
}

VISITS_ON_EITHER_SIDE
template <class Visit>
__host__ __device__ __forceinline__ void visit_tile(Tag<HalfInput>, WeightType type, Visit visit) {
  using enum WeightType;
  if (type == F16) return visit(Tag<FloatTile<F16>>{});
  if (type == BF16) return visit(Tag<FloatTile<BF16>>{});
  if (type == F32) return visit(Tag<FloatTile<F32>>{});
}

VISITS_ON_EITHER_SIDE
template <class Visit>
__host__ __device__ __forceinline__ void visit_tile(WeightType type, Visit visit) {
  visit_tile(Tag<CoarseInput>{}, type, visit);
  visit_tile(Tag<FineInput>{}, type, visit);
  visit_tile(Tag<HalfInput>{}, type, visit);
}

static_assert(kInputBytes == std::array{sizeof(CoarseInput), sizeof(FineInput), 2 * sizeof(HalfInput)});

}  // namespace rekindle::cuda
