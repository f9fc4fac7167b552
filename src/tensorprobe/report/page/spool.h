#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe::page {

// Keeps all pieces on disk until the findings are known, which decide what the page has room for.
class Spool {
 public:
  // Its file lies beside `page`, and goes when it does.
  explicit Spool(const Path& page) : file_(page.string() + ".pieces") {}

  // Returns the piece's number. They count up from 0.
  size_t add(std::string_view piece);

  size_t count() const { return starts_.size() - 1; }
  uint64_t size_of(size_t piece) const { return starts_[piece + 1] - starts_[piece]; }

  // None can be added after the first is read.
  std::string read(size_t piece);

 private:
  AtomicFile file_;
  std::optional<InputFile> reader_;
  std::vector<uint64_t> starts_{0};
};

}  // namespace tensorprobe::page
