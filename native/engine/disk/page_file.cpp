#include "engine/disk/page_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace rekindle {
namespace {

constexpr std::array<char, 8> kMagic{'R', 'K', 'N', 'D', 'L', 'K', 'V', '\n'};

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  int32_t group;
  Fingerprint fingerprint;
  Digest parent;
  int32_t token_count;
  int32_t draft_slots;
  std::array<Token, kPageTokens> tokens;
  uint64_t page_bytes;
  uint64_t page_checksum;
  uint64_t header_checksum;
  SessionId owner;  // it changes in place, so no checksum covers it

  [[nodiscard]] uint64_t sum() const {
    return checksum({reinterpret_cast<const std::byte*>(this), offsetof(Header, header_checksum)});
  }
};
static_assert(sizeof(Header) == 232, "a change of the header needs a new version");

[[noreturn]] void fail(const char* doing) { throw std::system_error(errno, std::generic_category(), doing); }

void require(bool holds, const char* tag, const char* reason) {
  if (!holds) throw BadPageFile(tag, reason);
}

}  // namespace

std::unique_ptr<PageFile> PageFile::open(const std::string& path, bool writable) {
  // Opening a pipe would wait for ever.
  const int descriptor = ::open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor >= 0) return std::unique_ptr<PageFile>(new PageFile(descriptor));
  require(errno != ELOOP && errno != EISDIR, "foreign", "it is no plain file");
  if (errno != ENOENT && errno != ENOTDIR) fail("opening a page");
  return nullptr;
}

PageFile::~PageFile() { close(descriptor_); }

size_t PageFile::size_for(size_t page_bytes) { return sizeof(Header) + page_bytes; }

void PageFile::read_at(size_t offset, void* out, size_t count) const {
  for (size_t done = 0; done < count;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(out) + done, count - done, static_cast<off_t>(offset + done));
    require(got != 0, "cut", "it is cut short");
    if (got < 0 && errno != EINTR) fail("reading a page");
    if (got > 0) done += got;
  }
}

void PageFile::write_at(size_t offset, const void* from, size_t count) const {
  for (size_t done = 0; done < count;) {
    const ssize_t put =
        pwrite(descriptor_, static_cast<const char*>(from) + done, count - done, static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) fail("writing a page");
    if (put > 0) done += put;
  }
}

PageLabel PageFile::label(const Fingerprint& fingerprint,
                          const std::function<size_t(int draft_slots)>& expected_bytes) {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("reading a page");
  require(S_ISREG(status.st_mode), "foreign", "it is no plain file");
  Header header{};
  read_at(0, &header, sizeof header);
  require(header.magic == kMagic, "foreign", "it is no page of KV");
  if (header.version != kPageFileVersion) {
    throw BadPageFile("version", "its format is version " + std::to_string(header.version) +
                                     ", and this release reads version " + std::to_string(kPageFileVersion));
  }
  require(header.header_checksum == header.sum(), "damaged", "its header does not match its checksum");
  require(header.fingerprint.model == fingerprint.model, "foreign", "it is of another model, device or setting");
  require(header.fingerprint.arithmetic == fingerprint.arithmetic, "arithmetic",
          "it was computed with other arithmetic, as by another release or configuration");
  const size_t page_bytes = expected_bytes(header.draft_slots);
  require(header.token_count > 0 && header.token_count <= kPageTokens && header.draft_slots >= 0 &&
              header.draft_slots <= header.token_count && header.page_bytes == page_bytes,
          "damaged", "its header describes no page of this model");
  const auto size = static_cast<size_t>(status.st_size);
  require(size >= size_for(page_bytes), "cut", "it is cut short");
  require(size == size_for(page_bytes), "damaged", "it is too long");
  page_bytes_ = page_bytes;
  page_checksum_ = header.page_checksum;
  const auto tokens = std::span(header.tokens).first(header.token_count);
  return {
      header.parent,     page_key(header.parent, tokens), {tokens.begin(), tokens.end()}, header.group, header.owner,
      header.draft_slots};
}

PageBytes PageFile::bytes() const {
  PageBytes bytes = make_page_bytes(page_bytes_);
  read_at(sizeof(Header), bytes.get(), page_bytes_);
  require(checksum({bytes.get(), page_bytes_}) == page_checksum_, "damaged", "its KV does not match its checksum");
  return bytes;
}

SessionId PageFile::owner() const {
  Header header{};
  const bool whole = pread(descriptor_, &header, sizeof header, 0) == sizeof header;
  return whole && header.magic == kMagic ? header.owner : kNoSession;
}

void PageFile::disown() const { write_at(offsetof(Header, owner), &kNoSession, sizeof kNoSession); }

void PageFile::stamp(Stamp when) const {
  const int64_t nanoseconds = std::chrono::nanoseconds(when.time_since_epoch()).count();
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  // Where this fails, files merely give way in the order of their writing.
  futimens(descriptor_, std::array{time, time}.data());
}

void PageFile::read_ahead() const {
#ifdef POSIX_FADV_WILLNEED
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_WILLNEED);
#endif
}

// There is no fsync: the checksums find what a power cut leaves behind.
void PageFile::write(const std::string& path, const Fingerprint& fingerprint, const PageLabel& label,
                     std::span<const std::byte> bytes, Stamp when) {
  Header header{kMagic,
                kPageFileVersion,
                label.group,
                fingerprint,
                label.parent,
                static_cast<int32_t>(label.tokens.size()),
                label.draft_slots,
                {},
                bytes.size(),
                checksum(bytes),
                0,
                label.owner};
  std::ranges::copy(label.tokens, header.tokens.begin());
  header.header_checksum = header.sum();

  std::string temporary = path + "~XXXXXX";
  const int descriptor = mkostemp(temporary.data(), O_CLOEXEC);
  if (descriptor < 0) fail("creating a page");
  const PageFile file(descriptor);
  try {
    file.write_at(0, &header, sizeof header);
    file.write_at(sizeof header, bytes.data(), bytes.size());
    file.stamp(when);
    if (std::rename(temporary.c_str(), path.c_str()) != 0) fail("naming a page");
  } catch (const std::system_error&) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace rekindle
