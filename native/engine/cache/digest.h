// Hashes that stay the same from one run, and one release, to the next.
#pragma once
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "device/batch.h"

namespace rekindle {

// The first half of a SHA-256, so that no prompt can be made to stand for another.
using Digest = std::array<uint8_t, 16>;

Digest digest_of(std::string_view bytes);
// Names the tokens up to a page's end. The first page's parent is all zeros.
Digest page_key(const Digest& parent, std::span<const Token> tokens);
std::string hex(std::span<const uint8_t> bytes);

// Finds damage at the speed of memory. A change within one word of 8 bytes always shows.
uint64_t checksum(std::span<const std::byte> bytes);

}  // namespace rekindle
