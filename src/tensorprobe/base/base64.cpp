#include "tensorprobe/base/base64.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace tensorprobe {
namespace {

constexpr std::string_view kAlphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint32_t kNoDigit = 1U << 24;

// For each of a group's four places: the bits that a letter stands for there.
constexpr auto kBits = [] {
  std::array<std::array<uint32_t, 256>, 4> bits{};
  for (size_t place = 0; place < bits.size(); ++place) {
    bits[place].fill(kNoDigit);
    for (uint32_t digit = 0; digit < 64; ++digit)
      bits[place][static_cast<uint8_t>(kAlphabet[digit])] = digit << (18 - 6 * place);
  }
  return bits;
}();

std::string_view without_padding(std::string_view text) {
  return text.substr(0, text.find_last_not_of('=') + 1);
}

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

bool decode_base64(std::string_view text, std::span<char> out) {
  text = without_padding(text);
  if (text.size() * 3 / 4 != out.size()) return false;
  uint32_t seen = 0;
  const auto take_group = [&](size_t from, size_t to, size_t letters) {
    uint32_t group = 0;
    for (size_t i = 0; i < letters; ++i) group |= kBits[i][static_cast<uint8_t>(text[from + i])];
    for (size_t i = 0; i + 1 < letters; ++i) out[to + i] = static_cast<char>(group >> (16 - 8 * i));
    seen |= group;
  };
  size_t at = 0;
  size_t cursor = 0;
  for (; at + 4 <= text.size(); at += 4, cursor += 3) take_group(at, cursor, 4);
  take_group(at, cursor, text.size() - at);
  return seen < kNoDigit;
}

std::optional<std::string> decode_base64(std::string_view text) {
  std::string bytes(without_padding(text).size() * 3 / 4, '\0');
  return decode_base64(text, bytes) ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace tensorprobe
