#include "model/spec/tensor_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

namespace rekindle {
namespace {

// A packed matrix goes straight to the type that it is to have, so that it is rounded once at most.
WeightType unpacked_type(const TensorPlace& place) {
  return place.type == WeightType::NVFP4 ? WeightType::FP4 : place.quantize_to.value_or(place.type);
}

}  // namespace

class TensorFiles::File {
 public:
  explicit File(std::string path) : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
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

  // Only advice, so a failure does no harm.
  void drop_cache(size_t offset, size_t bytes) const {
    posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
  }

 private:
  std::string path_;
  int descriptor_;
};

// A transposed matrix takes a read for each column, however few rows are wanted. So each thread keeps a band of many.
class TensorFiles::Bands {
 public:
  static constexpr int kRows = 512;
  struct Band {
    std::shared_ptr<File> file;
    size_t offset = 0;
    std::vector<std::byte> rows;
  };

  Band& own() {
    const std::scoped_lock lock(mutex_);
    return bands_[std::this_thread::get_id()];
  }

 private:
  std::mutex mutex_;
  std::map<std::thread::id, Band> bands_;
};

// The parts of the packed matrices that are being read. Threads share them, and each holds on to the last that it used.
class TensorFiles::Unpacked {
 public:
  const PackedParts& parts(const FilePlace& codes, const std::function<PackedParts()>& load) {
    std::unique_lock lock(mutex_);
    std::weak_ptr<Entry>& known = entries_[{codes.file, codes.offset}];
    std::shared_ptr<Entry> entry = known.lock();
    if (!entry) known = entry = std::make_shared<Entry>();
    in_use_[std::this_thread::get_id()] = entry;
    lock.unlock();
    const std::scoped_lock loading(entry->mutex);
    if (!entry->parts) entry->parts = load();
    return *entry->parts;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<PackedParts> parts;
  };

  std::mutex mutex_;
  std::map<std::pair<std::string, int64_t>, std::weak_ptr<Entry>> entries_;
  std::map<std::thread::id, std::shared_ptr<Entry>> in_use_;
};

std::shared_ptr<TensorFiles::File> TensorFiles::open(const std::string& name, const FilePlace& place, size_t count,
                                                     size_t size) {
  if (!files_.contains(place.file)) files_[place.file] = std::make_shared<File>(place.file);
  std::shared_ptr<File> file = files_[place.file];
  if (place.offset < 0 || place.offset > file->size() || (file->size() - place.offset) / size < count)
    throw std::invalid_argument("tensor " + name + " reaches past the end of " + place.file);
  ranges_.push_back({file, static_cast<size_t>(place.offset), count * size});
  return file;
}

// Every `step`th item of `size` bytes.
TensorFiles::Read TensorFiles::strided(const std::string& name, const FilePlace& place, int count, size_t size,
                                       int step) {
  const auto spanned = [=](int items) { return static_cast<size_t>(items - 1) * step + 1; };
  return
      [=, file = open(name, place, spanned(count), size), offset = place.offset](int first, int items, std::byte* out) {
        if (step == 1) return file->read(offset + first * size, items * size, out);
        std::vector<std::byte> bytes(spanned(items) * size);
        file->read(offset + first * size * step, bytes.size(), bytes.data());
        for (int item = 0; item < items; item++) std::memcpy(out + item * size, &bytes[item * size * step], size);
      };
}

TensorFiles::Read TensorFiles::transposed(const TensorPlace& place, const FilePlace& run, int rows) {
  const size_t size = info(place.type).block_bytes, step = place.step, width = place.transposed_width;
  const size_t columns = place.columns, stride = columns * size;
  const auto file = open(place.name, run, (columns - 1) * width + (rows - 1) * step + 1, size);
  if (!bands_) bands_ = std::make_shared<Bands>();
  return [=, bands = bands_, start = run.offset](int first_row, int count, std::byte* out) {
    Bands::Band& band = bands->own();
    for (int row = first_row; row < first_row + count; row++, out += stride) {
      const int top = row - row % Bands::kRows;
      const size_t offset = start + top * step * size, height = std::min(Bands::kRows, rows - top);
      if (band.file != file || band.offset != offset || band.rows.size() != height * stride) {
        band.file = nullptr;
        band.rows.resize(height * stride);
        std::vector<std::byte> line(((height - 1) * step + 1) * size);
        for (size_t column = 0; column < columns; column++) {
          file->read(offset + column * width * size, line.size(), line.data());
          for (size_t i = 0; i < height; i++)
            std::memcpy(&band.rows[i * stride + column * size], &line[i * step * size], size);
        }
        band.file = file, band.offset = offset;
      }
      std::memcpy(out, &band.rows[(row - top) * stride], stride);
    }
  };
}

// A block starts with its scale, and has codes i and i + 16 in one byte where the file has neighbours.
TensorFiles::Read TensorFiles::joined_with_scales(const TensorPlace& place) {
  const size_t blocks = place.columns / 32;
  const Read read_codes = strided(place.name, place.runs[0], place.rows, 16 * blocks, place.step);
  const Read read_scales = strided(place.name, *place.scales, place.rows, blocks, place.step);
  return [=](int first_row, int count, std::byte* out) {
    std::vector<std::byte> codes(16 * blocks * count), scales(blocks * count);
    read_codes(first_row, count, codes.data());
    read_scales(first_row, count, scales.data());
    for (size_t block = 0; block < scales.size(); block++) {
      *out++ = scales[block];
      for (size_t i = 16 * block; i < 16 * block + 8; i++) {
        *out++ = (codes[i] & std::byte{0x0f}) | codes[i + 8] << 4;
        *out++ = codes[i] >> 4 | (codes[i + 8] & std::byte{0xf0});
      }
    }
  };
}

TensorFiles::Read TensorFiles::unpacked(const TensorPlace& place, const TensorRun& run, int rows, WeightType type) {
  const Packing& packing = run.packing.value();
  packing.validate(place.name, type);
  const int64_t first = run.offset / static_cast<int64_t>(row_bytes(place.type, place.columns));
  if (packing.columns != place.columns || first < 0 || first + int64_t{rows - 1} * place.step >= packing.rows)
    throw std::invalid_argument("tensor " + place.name + " reaches past the end of its packed matrix");
  const auto items = [&]<class Item>(Item /*kind*/, const std::optional<FilePlace>& at, size_t bytes) {
    const Read read = at ? strided(place.name, *at, 1, bytes, 1) : Read();
    return [=] {
      std::vector<Item> all(read ? bytes / sizeof(Item) : 0);
      if (read) read(0, 1, reinterpret_cast<std::byte*>(all.data()));
      return all;
    };
  };
  const auto floats = [&](const std::optional<Packing::Floats>& at, size_t count) {
    const WeightType stored = at ? at->type : WeightType::F32;
    if (!is_float(stored)) throw std::invalid_argument("tensor " + place.name + " has scales that are not floats");
    return [=, bytes =
                   items(std::byte{}, at ? std::optional(at->place) : std::nullopt, count * info(stored).block_bytes)] {
      std::vector<float> values(at ? count : 0);
      dequantize(stored, bytes().data(), values);
      return values;
    };
  };
  const bool in_rows = packing.layout == Packing::Layout::kRows;
  const size_t code_bytes = packing.code_bytes();
  const std::function load =
      [codes = items(uint32_t{}, in_rows ? std::nullopt : std::optional(packing.codes), code_bytes * packing.rows),
       scales = floats(packing.scales, packing.scale_count()),
       zeros = items(uint32_t{}, packing.zeros, packing.zero_bytes()),
       groups = items(int32_t{}, packing.groups, sizeof(int32_t) * packing.columns), factor = floats(packing.factor, 1),
       packing] {
        PackedParts parts{packing.layout == Packing::Layout::kRows ? codes() : words_by_row(packing, codes()), scales(),
                          zeros(), groups()};
        for (const float value : factor()) parts.factor = packing.divides ? 1 / value : value;
        return parts;
      };
  const Read read_codes = in_rows ? strided(place.name, packing.codes, packing.rows, code_bytes, 1) : Read();
  if (!unpacked_) unpacked_ = std::make_shared<Unpacked>();
  return [=, cache = unpacked_, step = place.step](int first_row, int count, std::byte* out) {
    const PackedParts& parts = cache->parts(packing.codes, load);
    std::vector<std::byte> codes(code_bytes);
    for (int i = first_row; i < first_row + count; i++, out += row_bytes(type, packing.columns)) {
      const auto row = static_cast<int>(first + int64_t{i} * step);
      if (read_codes) read_codes(row, 1, codes.data());
      unpack_row(packing, parts, row, codes.data(), type, out);
    }
  };
}

TensorFiles::Read TensorFiles::run_of_rows(const TensorPlace& place, const TensorRun& run, int rows) {
  if (run.packing) return unpacked(place, run, rows, unpacked_type(place));
  if (place.scales) return joined_with_scales(place);
  if (place.transposed_width > 0) return transposed(place, run, rows);
  if (place.rows > 1 || place.step == 1)
    return strided(place.name, run, rows, row_bytes(place.type, place.columns), place.step);
  const Read values = strided(place.name, run, place.columns, info(place.type).block_bytes, place.step);
  return
      [values, columns = place.columns](int /*first_row*/, int /*count*/, std::byte* out) { values(0, columns, out); };
}

namespace {

bool is_packed(const TensorRun& run) { return run.packing.has_value(); }

// As the rows are read, before any conversion.
WeightType stored_type_of(const TensorPlace& place) {
  return std::ranges::any_of(place.runs, is_packed) ? unpacked_type(place) : place.type;
}

}  // namespace

MatrixSource outline_of(const TensorPlace& place) {
  const bool packed = std::ranges::any_of(place.runs, is_packed);
  const WeightType stored = stored_type_of(place);
  const bool changes_values = place.plus != 0 || place.times != 1;
  const WeightType type = changes_values ? WeightType::F32 : place.quantize_to.value_or(stored);
  const int columns = place.columns, run_count = static_cast<int>(place.runs.size());
  const bool by_value = place.transposed_width > 0 || (place.rows == 1 && place.step > 1);
  if (place.rows <= 0 || columns <= 0 || columns % info(stored).block_values != 0 ||
      columns % info(type).block_values != 0 || run_count == 0 || place.rows % run_count != 0 || place.step <= 0 ||
      columns % info(place.type).block_values != 0 || type == WeightType::F8_E4M3 ||
      (packed && (by_value || !std::ranges::all_of(place.runs, is_packed))) || (by_value && !is_float(stored)) ||
      (place.scales && (stored != WeightType::MXFP4 || run_count > 1))) {
    throw std::invalid_argument("tensor " + place.name + " has a shape that its type cannot hold");
  }
  return {type, place.rows, columns, {}};
}

MatrixSource TensorFiles::source(const TensorPlace& place) {
  const WeightType stored = stored_type_of(place), type = outline_of(place).type;
  const bool changes_values = place.plus != 0 || place.times != 1;
  const int columns = place.columns, run_count = static_cast<int>(place.runs.size());
  const int run_rows = place.rows / run_count;
  const size_t stride = row_bytes(stored, columns);
  const auto runs = std::make_shared<std::vector<Read>>();
  for (const TensorRun& run : place.runs) runs->push_back(run_of_rows(place, run, run_rows));
  const auto read_stored = [=](int first_row, int count, std::byte* out) {
    for (int row = first_row, some = 0; row < first_row + count; row += some) {
      some = std::min(first_row + count - row, run_rows - row % run_rows);
      (*runs)[row / run_rows](row % run_rows, some, out + (row - first_row) * stride);
    }
  };
  const auto drop_cache = [ranges = std::exchange(ranges_, {})] {
    for (const auto& [file, offset, bytes] : ranges) file->drop_cache(offset, bytes);
  };
  if (type == stored && !changes_values) return {type, place.rows, columns, read_stored, drop_cache};
  const auto convert = [=, plus = place.plus, times = place.times](int first_row, int count, std::byte* out) {
    std::vector<std::byte> bytes(stride);
    std::vector<float> values(columns);
    for (int row = first_row; row < first_row + count; row++, out += row_bytes(type, columns)) {
      read_stored(row, 1, bytes.data());
      dequantize(stored, bytes.data(), values);
      if (!changes_values) {
        quantize(type, values, out);
        continue;
      }
      for (float& value : values) value = (value + plus) * times;
      std::memcpy(out, values.data(), sizeof(float) * columns);
    }
  };
  return {type, place.rows, columns, convert, drop_cache};
}

}  // namespace rekindle
