#pragma once

// The part of ZIP that tensor files use. General libraries copy an entry to read it; here a stored
// entry is used where it lies in the mapped file, and is written aligned so that it can be.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

class ZipWriter {
 public:
  explicit ZipWriter(OutputFile& file) : file_(file) {}

  // An uncompressed entry: begin(), append() until `size` bytes are written, end().
  void begin(std::string_view name, uint64_t size);
  void append(std::string_view bytes);
  void end();

  void add(std::string_view name, std::string_view bytes);
  void finish();

 private:
  struct Entry {
    std::string name;
    uint64_t size;
    uint64_t position;
    uint32_t crc;
  };

  static std::string shared_fields(const Entry& entry, size_t extra_size);

  OutputFile& file_;
  std::vector<Entry> entries_;
};

class ZipReader {
 public:
  // The archive's bytes must outlive the reader.
  explicit ZipReader(std::string_view archive);

  // The folder that holds the first entry, with its slash.
  std::string_view root() const;
  bool contains(std::string_view name) const { return find(name) != nullptr; }

  // An entry's bytes, checked against their CRC. They last as long as the reader.
  std::string_view read(std::string_view name);

 private:
  struct Entry {
    std::string_view name;
    uint16_t method;
    uint32_t crc;
    uint64_t stored_size;
    uint64_t size;
    uint64_t position;
  };

  const Entry* find(std::string_view name) const;

  std::string_view archive_;
  std::vector<Entry> entries_;
  std::deque<std::string> inflated_;
};

}  // namespace tensorprobe
