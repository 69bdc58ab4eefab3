// Reads tensors where the checkpoint's table says that they lie.
#pragma once
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "device/weight_type.h"

namespace rekindle {

struct TensorPlace {
  std::string name;
  std::string file;
  int64_t offset;
  WeightType type;
  int rows;
  int columns;
  std::optional<WeightType> quantize_to;
};

// Files are read, not mapped: a mapping would count as a second copy, and would crash if the file shrank.
class TensorFiles {
 public:
  // Throws unless the tensor lies within its file. The source keeps the file open.
  MatrixSource source(const TensorPlace& place);

 private:
  class File;
  std::map<std::string, std::shared_ptr<File>> files_;
};

}  // namespace rekindle
