#pragma once

#include <span>

#include "tensorprobe/capture/config.h"

namespace tensorprobe {

// One value of a config file. Each reading throws, with the file, the key and what was wanted,
// unless the value is of that form.
struct Setting {
  std::string_view origin;
  std::string_view key;
  const Json& value;

  [[noreturn]] void refuse(std::string_view wanted) const;

  bool flag() const;
  const std::string& text() const;
  size_t choice(std::span<const std::string_view> choices) const;
  std::vector<std::string> strings() const;
  IndexSet indices() const;
  uint64_t bytes() const;  // A number, or text such as "1.5 GB".
  int64_t limit() const;   // A count from 1 up, or -1 for kNoLimit.
  int64_t whole(int64_t least, int64_t most) const;
  DataMode data_mode() const;
  std::vector<Slice> slices() const;
};

// Reads host, port, tls_path or nfs_path. False for any other key.
bool read_endpoint(const Setting& setting, Endpoint& endpoint);

}  // namespace tensorprobe
