#include "model/tensor_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <vector>

namespace rekindle {

class TensorFiles::File {
 public:
  explicit File(std::string path) : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "cannot open " + path_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  [[nodiscard]] int64_t size() const { return lseek(descriptor_, 0, SEEK_END); }

  void read(size_t offset, size_t bytes, std::byte* out) const {
    for (size_t done = 0; done < bytes;) {
      const ssize_t count = pread(descriptor_, out + done, bytes - done, static_cast<off_t>(offset + done));
      if (count == 0) throw std::runtime_error(path_ + " was cut while it was being read");
      if (count < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category(), "cannot read " + path_);
      if (count > 0) done += count;
    }
  }

 private:
  std::string path_;
  int descriptor_;
};

MatrixSource TensorFiles::source(const TensorPlace& place) {
  const WeightType stored = place.type, type = place.quantize_to.value_or(stored);
  const int columns = place.columns;
  if (place.rows <= 0 || columns <= 0 || columns % info(stored).block_values != 0 ||
      columns % info(type).block_values != 0) {
    throw std::invalid_argument("tensor " + place.name + " has a shape that its type cannot hold");
  }
  if (!files_.contains(place.file)) files_[place.file] = std::make_shared<File>(place.file);
  const std::shared_ptr<File> file = files_[place.file];
  const size_t stride = row_bytes(stored, columns), offset = place.offset;
  if (place.offset < 0 || place.offset > file->size() ||
      (file->size() - offset) / stride < static_cast<size_t>(place.rows)) {
    throw std::invalid_argument("tensor " + place.name + " reaches past the end of " + place.file);
  }
  const auto read = [=](int first_row, int count, std::byte* out) {
    if (type == stored) return file->read(offset + first_row * stride, count * stride, out);
    std::vector<std::byte> bytes(stride);
    std::vector<float> values(columns);
    for (int row = first_row; row < first_row + count; row++, out += row_bytes(type, columns)) {
      file->read(offset + row * stride, stride, bytes.data());
      dequantize(stored, bytes.data(), values);
      quantize(type, values, out);
    }
  };
  return {type, place.rows, columns, read};
}

}  // namespace rekindle
