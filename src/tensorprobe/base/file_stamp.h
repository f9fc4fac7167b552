#pragma once

#include <cstdint>
#include <filesystem>

namespace tensorprobe {

// Tells whether a file has changed. A missing file has a stamp of its own.
struct FileStamp {
  std::filesystem::file_time_type changed;
  uintmax_t size = 0;

  static FileStamp of(const std::filesystem::path& path) {
    std::error_code missing;
    return {std::filesystem::last_write_time(path, missing),
            std::filesystem::file_size(path, missing)};
  }
  bool operator==(const FileStamp&) const = default;
};

}  // namespace tensorprobe
