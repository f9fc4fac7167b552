#pragma once

// The part of ZIP that tensor files and workbooks use. General libraries copy an entry to read it;
// here a stored entry is used where it lies in the file, and is written aligned so that it can be.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorprobe/tensor/storage.h"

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
  // The file must outlive the reader.
  explicit ZipReader(const InputFile& file) : ZipReader(file, 0, file.size()) {}
  // An archive that is a part of the file.
  ZipReader(const InputFile& file, uint64_t start, uint64_t size);

  // The folder that holds the first entry, with its slash.
  const std::string& root() const { return root_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }

  Storage locate(const std::string& name) const;
  std::string read(const std::string& name, uint64_t most_bytes) const;

 private:
  struct Entry {
    uint16_t method;
    uint32_t crc;
    uint64_t stored_size;
    uint64_t size;
    uint64_t position;
  };

  const InputFile& file_;
  uint64_t start_;
  std::string root_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tensorprobe
