// A folder of saved KV for one test.
#pragma once
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "engine/engine.h"
#include "test/harness.h"

namespace rekindle::test {

class SavedKv {
 public:
  SavedKv() { CHECK(mkdtemp(folder_.data()) != nullptr); }
  SavedKv(const SavedKv&) = delete;
  SavedKv& operator=(const SavedKv&) = delete;
  ~SavedKv() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  [[nodiscard]] DiskOptions options(size_t bytes = size_t{1} << 30) const { return {folder_, "test", bytes}; }

  // In order of name, without those that are set aside.
  [[nodiscard]] std::vector<std::filesystem::path> pages() const {
    std::vector<std::filesystem::path> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_)) {
      if (!entry.is_symlink() && entry.is_regular_file() && entry.path().extension().string().size() == 2)
        paths.push_back(entry.path());
    }
    std::ranges::sort(paths);
    return paths;
  }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "rekindle-kv-XXXXXX";
};

inline DiskStats disk_stats(const Engine& engine) { return engine.stats().disk.value_or(DiskStats()); }

inline void save_all(Engine& engine) {
  while (engine.wants_to_save()) engine.save_some();
}

}  // namespace rekindle::test
