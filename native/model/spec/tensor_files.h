// Reads tensors where the checkpoint's table says that they lie.
#pragma once
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/spec/packing.h"

namespace rekindle {

// With a packing, the offset counts in the rows that it unpacks to.
struct TensorRun : FilePlace {
  std::optional<Packing> packing{};
};

// models/spec.ts explains the fields.
struct TensorPlace {
  std::string name;
  std::vector<TensorRun> runs;
  WeightType type;
  int rows;
  int columns;
  std::optional<WeightType> quantize_to{};
  int step = 1;
  int transposed_width = 0;
  std::optional<FilePlace> scales{};
  float plus = 0;
  float times = 1;
};

// Files are read, not mapped: a mapping would count as a second copy, and would crash if the file shrank.
class TensorFiles {
 public:
  // Throws unless the tensor lies within its file. The source keeps the file open.
  MatrixSource source(const TensorPlace& place);

 private:
  using Read = decltype(MatrixSource::read);
  class File;
  class Bands;
  class Unpacked;
  struct Range {
    std::shared_ptr<File> file;
    size_t offset, bytes;
  };

  // Throws unless the file holds `count` items of `size` bytes there.
  std::shared_ptr<File> open(const std::string& name, const FilePlace& place, size_t count, size_t size);
  Read strided(const std::string& name, const FilePlace& place, int count, size_t size, int step);
  Read transposed(const TensorPlace& place, const FilePlace& run, int rows);
  Read joined_with_scales(const TensorPlace& place);
  Read unpacked(const TensorPlace& place, const TensorRun& run, int rows, WeightType type);
  Read run_of_rows(const TensorPlace& place, const TensorRun& run, int rows);

  std::map<std::string, std::shared_ptr<File>> files_;
  std::shared_ptr<Bands> bands_;
  std::shared_ptr<Unpacked> unpacked_;
  std::vector<Range> ranges_;  // of the source that is being made
};

// The type and shape that its source would have. It opens no file, and cannot be read.
MatrixSource outline_of(const TensorPlace& place);

}  // namespace rekindle
