// Matrices whose codes and scales lie apart, as quantisation libraries save them. models/spec.ts explains the fields.
#pragma once
#include <optional>
#include <string>
#include <vector>

#include "device/weights/weight_type.h"

namespace rekindle {

struct FilePlace {
  std::string file;
  int64_t offset;
};

struct Packing {
  enum class Layout : uint8_t { kRows, kAwq, kGptq };
  enum class Element : uint8_t { kUint4, kUint8, kInt8, kE4m3, kE2m1, kNvfp4Blocks };
  struct Floats {
    FilePlace place;
    WeightType type;
  };

  int rows, columns;
  Layout layout;
  Element element;
  FilePlace codes;
  int block_rows, block_columns;
  std::optional<Floats> scales{};
  std::optional<FilePlace> zeros{}, groups{};
  int zero_shift = 0;
  std::optional<Floats> factor{};
  bool divides = false;
  bool symmetric = true;

  // Throws unless the sizes fit together, and the weights can become this type.
  void validate(const std::string& name, WeightType type) const;
  [[nodiscard]] int bits() const { return element == Element::kUint4 || element == Element::kE2m1 ? 4 : 8; }
  [[nodiscard]] size_t group_count() const { return (columns - 1) / block_columns + 1; }
  // Of a row's codes, wherever they lie.
  [[nodiscard]] size_t code_bytes() const;
  [[nodiscard]] size_t scale_count() const { return ((rows - 1) / block_rows + 1) * group_count(); }
  [[nodiscard]] size_t zero_bytes() const {
    return 4 * ((static_cast<size_t>(rows) * bits() + 31) / 32) * group_count();
  }
};

// The parts of a matrix that are read whole.
struct PackedParts {
  std::vector<uint32_t> codes;  // from `words_by_row`, and only if the file has them transposed
  std::vector<float> scales;
  std::vector<uint32_t> zeros;
  std::vector<int32_t> groups;
  float factor = 1;
};

// Transposes the words of AWQ's or GPTQ's codes, so that reading a row does not miss the cache at every weight.
std::vector<uint32_t> words_by_row(const Packing& packing, const std::vector<uint32_t>& stored);

// Writes one row as blocks of `type`. With Layout::kRows, `codes` are that row's.
void unpack_row(const Packing& packing, const PackedParts& parts, int row, const std::byte* codes, WeightType type,
                std::byte* out);

}  // namespace rekindle
