#include "engine/cache/digest.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace rekindle {
namespace {

using State = std::array<uint32_t, 8>;

// SHA-256 takes its constants from the fractions of the roots of the first primes.
struct Constants {
  State initial{};
  std::array<uint32_t, 64> rounds{};

  Constants() {
    const auto fraction = [](double root) { return static_cast<uint32_t>((root - std::floor(root)) * 0x1p32); };
    for (size_t found = 0, number = 2; found < rounds.size(); number++) {
      size_t divisor = 2;
      while (number % divisor != 0) divisor++;
      if (divisor < number) continue;
      if (found < initial.size()) initial[found] = fraction(std::sqrt(number));
      rounds[found++] = fraction(std::cbrt(number));
    }
  }
};

const Constants& constants() {
  static const Constants made;
  return made;
}

void compress(State& state, const char* block) {
  using std::rotr;
  std::array<uint32_t, 64> words{};
  for (int i = 0; i < 64; i++) words[i / 4] = words[i / 4] << 8 | static_cast<uint8_t>(block[i]);
  for (int i = 16; i < 64; i++) {
    const uint32_t early = words[i - 15], late = words[i - 2];
    words[i] = words[i - 16] + (rotr(early, 7) ^ rotr(early, 18) ^ early >> 3) + words[i - 7] +
               (rotr(late, 17) ^ rotr(late, 19) ^ late >> 10);
  }
  const std::array<uint32_t, 64>& rounds = constants().rounds;
  State next = state;
  for (int i = 0; i < 64; i++) {
    const auto [a, b, c, d, e, f, g, h] = next;
    const uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + rounds[i] + words[i];
    const uint32_t second = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    next = {first + second, a, b, c, d + first, e, f, g};
  }
  for (size_t i = 0; i < state.size(); i++) state[i] += next[i];
}

// One to one in each argument.
uint64_t stir(uint64_t state, uint64_t word) { return std::rotl((state ^ word) * 0x9e3779b97f4a7c15ULL, 29); }

}  // namespace

Digest digest_of(std::string_view bytes) {
  std::string padded(bytes);
  padded += '\x80';
  padded.resize((padded.size() + 8 + 63) / 64 * 64 - 8);
  for (int shift = 56; shift >= 0; shift -= 8) padded += static_cast<char>(uint64_t{8} * bytes.size() >> shift);
  State state = constants().initial;
  for (size_t at = 0; at < padded.size(); at += 64) compress(state, padded.data() + at);
  Digest digest;
  for (size_t i = 0; i < digest.size(); i++) digest[i] = static_cast<uint8_t>(state[i / 4] >> (24 - 8 * (i % 4)));
  return digest;
}

Digest page_key(const Digest& parent, std::span<const Token> tokens) {
  std::string bytes(parent.begin(), parent.end());
  return digest_of(bytes.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()));
}

std::string hex(std::span<const uint8_t> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) text.append({kDigits[byte >> 4], kDigits[byte & 15]});
  return text;
}

uint64_t checksum(std::span<const std::byte> bytes) {
  // Four chains, so that the multiplications overlap.
  std::array<uint64_t, 4> lanes{1, 2, 3, 4}, words{};
  const auto take = [&](const std::byte* from, size_t count) {
    std::memcpy(words.data(), from, count);
    lanes = {stir(lanes[0], words[0]), stir(lanes[1], words[1]), stir(lanes[2], words[2]), stir(lanes[3], words[3])};
  };
  size_t at = 0;
  for (; at + sizeof words <= bytes.size(); at += sizeof words) take(bytes.data() + at, sizeof words);
  words = {};
  if (at < bytes.size()) take(bytes.data() + at, bytes.size() - at);
  uint64_t sum = bytes.size();
  for (const uint64_t lane : lanes) sum = stir(sum, lane);
  return sum;
}

}  // namespace rekindle
