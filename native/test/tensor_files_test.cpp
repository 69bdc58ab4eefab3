#include "model/spec/tensor_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "test/harness.h"

namespace rekindle::test {

TEST(tensor_drops_only_its_own_pages_from_the_page_cache) {
  constexpr size_t kHalf = size_t{4} << 20;
  std::string path = std::filesystem::temp_directory_path() / "rekindle-tensor-XXXXXX";
  const int file = mkstemp(path.data());
  const std::vector<char> bytes(2 * kHalf, 1);
  CHECK(write(file, bytes.data(), bytes.size()) == std::ssize(bytes) && fsync(file) == 0);
  const MatrixSource source = TensorFiles().source({"t", {{{path, kHalf}}}, WeightType::F32, 1024, 1024});
  unlink(path.c_str());
  auto* mapped = static_cast<std::byte*>(mmap(nullptr, 2 * kHalf, PROT_READ, MAP_SHARED, file, 0));
  const auto is_cached = [&](size_t offset) {
    std::vector<unsigned char> pages(kHalf / sysconf(_SC_PAGESIZE));
    CHECK(mincore(mapped + offset, kHalf, pages.data()) == 0);
    return std::ranges::any_of(pages, [](unsigned char page) { return page % 2 == 1; });
  };

  source.drop_cache();
  const bool own = is_cached(kHalf), other = is_cached(0);
  posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  const bool can_drop = !is_cached(0);
  munmap(mapped, 2 * kHalf), close(file);
  if (!can_drop) skip("the folder for temporary files keeps them in memory");
  CHECK(!own && other);
}

}  // namespace rekindle::test
