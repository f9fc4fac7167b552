#pragma once

// A report's data is cut into pieces, which the page unpacks one by one as it needs them. A piece
// is a zlib stream of a 32-bit length, a JSON array of strings of that length, and then numbers.
// web/data/unpacker.js reads it. The form is private, since each report carries its own reader.

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace tensorprobe::page {

class Packer {
 public:
  // Below 2^53, as LEB128.
  void count(uint64_t value) {
    for (; value >= 0x80; value >>= 7) numbers_ += static_cast<char>(value | 0x80);
    numbers_ += static_cast<char>(value);
  }
  void integer(int64_t value) {
    count(static_cast<uint64_t>(value < 0 ? -2 * value - 1 : 2 * value));
  }

  // An index that is often close to `here`, or SIZE_MAX for none.
  void link(size_t index, size_t here);

  // The first 24 bits of a float32, which hold four digits.
  void estimate(double value);
  void estimate_near(double value, double known);
  static bool can_estimate(double value);

  void exact(double value);

  // Text that is likely to come again, and text that is not.
  void word(std::string_view word);
  void text(std::string_view text);

  std::string finish() const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::string strings_;
  std::string numbers_;
  size_t string_count_ = 0;
  std::unordered_map<std::string, size_t, Hash, std::equal_to<>> words_;
};

}  // namespace tensorprobe::page
