#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "tensorprobe/base/error.h"

namespace tensorprobe {

static_assert(std::endian::native == std::endian::little, "every stored format is little-endian");

template <typename... Integers>
void append_little_endian(std::string& out, Integers... values) {
  (out.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

// Reads untrusted binary data. Running past the end throws.
class ByteCursor {
 public:
  explicit ByteCursor(std::string_view bytes, uint64_t position = 0) : rest_(bytes) {
    take(position);
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail("the file is cut short or damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  size_t remaining() const { return rest_.size(); }
  bool at_end() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

}  // namespace tensorprobe
