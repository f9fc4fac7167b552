#include "tensorprobe/base/base64.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace tensorprobe {
namespace {

constexpr std::string_view kAlphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint8_t kNoDigit = 255;
constexpr auto kDigits = [] {
  std::array<uint8_t, 256> digits{};
  digits.fill(kNoDigit);
  for (uint8_t digit = 0; digit < 64; ++digit) {
    digits[static_cast<uint8_t>(kAlphabet[digit])] = digit;
  }
  return digits;
}();

}  // namespace

void append_base64(std::string& out, std::string_view bytes) {
  size_t cursor = out.size();
  out.resize(cursor + (bytes.size() + 2) / 3 * 4, '=');
  const auto add_group = [digits = out.data(), bytes](size_t from, size_t to, size_t taken) {
    uint32_t group = 0;
    for (size_t i = 0; i < taken; ++i) {
      group |= uint32_t{static_cast<uint8_t>(bytes[from + i])} << (16 - 8 * i);
    }
    for (size_t i = 0; i <= taken; ++i) digits[to + i] = kAlphabet[(group >> (18 - 6 * i)) & 63];
  };
  size_t at = 0;
  for (; at + 3 <= bytes.size(); at += 3, cursor += 4) add_group(at, cursor, 3);
  if (at < bytes.size()) add_group(at, cursor, bytes.size() - at);
}

std::optional<std::string> decode_base64(std::string_view text) {
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  bytes.reserve(text.size() * 3 / 4);
  uint32_t pending = 0;
  int bits = 0;
  for (const char letter : text) {
    const uint8_t digit = kDigits[static_cast<uint8_t>(letter)];
    if (digit == kNoDigit) return std::nullopt;
    pending = pending << 6 | digit;
    bits += 6;
    if (bits >= 8) {
      bits -= 8;
      bytes += static_cast<char>(pending >> bits);
    }
  }
  return bytes;
}

}  // namespace tensorprobe
