// One group's page as a file. docs/saved-kv.md describes the format.
#pragma once
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/cache/prefix_tree.h"

namespace rekindle {

inline constexpr uint32_t kPageFileVersion = 1;

// What decides a page's bits, beside its tokens.
struct Fingerprint {
  Digest model;       // the weights, settings and device
  Digest arithmetic;  // what this release computes with them
};

// All that is known of a page without its bytes.
struct PageLabel {
  Digest parent{};
  Digest key{};
  std::vector<Token> tokens{};
  int group = 0;
  SessionId owner = kNoSession;
  int draft_slots = 0;  // how many of its positions the draft's twin holds
};

using PageBytes = std::unique_ptr<std::byte[]>;  // NOLINT(modernize-avoid-c-arrays): a vector would clear them
inline PageBytes make_page_bytes(size_t count) { return PageBytes(new std::byte[count]); }

// When a file was last of use, which is kept as the time of its last change.
using Stamp = std::chrono::system_clock::time_point;

struct BadPageFile : std::runtime_error {
  BadPageFile(const char* tag, const std::string& reason) : std::runtime_error(reason), tag(tag) {}
  const char* tag;  // one word, for a file's name
};

class PageFile {
 public:
  // Null if there is none. This and the two calls below throw BadPageFile, or std::system_error.
  static std::unique_ptr<PageFile> open(const std::string& path, bool writable = false);
  PageFile(const PageFile&) = delete;
  PageFile& operator=(const PageFile&) = delete;
  ~PageFile();

  PageLabel label(const Fingerprint& fingerprint, const std::function<size_t(int draft_slots)>& expected_bytes);
  // After `label`.
  [[nodiscard]] PageBytes bytes() const;

  // Whatever the model. kNoSession if the file is no page.
  [[nodiscard]] SessionId owner() const;
  void disown() const;
  void stamp(Stamp when) const;
  void read_ahead() const;

  // The file appears whole or not at all. Its folder must exist. Throws std::system_error.
  static void write(const std::string& path, const Fingerprint& fingerprint, const PageLabel& label,
                    std::span<const std::byte> bytes, Stamp when);
  static size_t size_for(size_t page_bytes);

 private:
  explicit PageFile(int descriptor) : descriptor_(descriptor) {}
  void read_at(size_t offset, void* out, size_t count) const;
  void write_at(size_t offset, const void* from, size_t count) const;

  int descriptor_;
  size_t page_bytes_ = 0;
  uint64_t page_checksum_ = 0;
};

}  // namespace rekindle
