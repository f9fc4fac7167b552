#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe::page {

// Keeps all pieces on disk until the findings are known, which decide what the page has room for.
class Spool {
 public:
  // Its file lies beside `page`, and goes when it does.
  explicit Spool(const Path& page) : file_(page.string() + ".pieces") {}

  // Returns the first piece's number. They count up from 0. It may be called from any thread.
  size_t add(std::span<const std::string> pieces);

  // The same for pieces that stay with another worker. They seem too large for any page.
  size_t add_absent(size_t count);

  // `order` lists the old numbers.
  void renumber(std::span<const size_t> order);

  size_t count() const { return extents_.size(); }
  bool has(size_t piece) const { return size_of(piece) != kAbsent; }
  uint64_t size_of(size_t piece) const { return extents_[piece].size; }

  // None can be added after the first is read.
  std::string read(size_t piece);

 private:
  static constexpr uint64_t kAbsent = uint64_t{1} << 40;

  struct Extent {
    uint64_t start;
    uint64_t size;
  };

  std::mutex mutex_;
  AtomicFile file_;
  std::optional<InputFile> reader_;
  std::vector<Extent> extents_;
};

}  // namespace tensorprobe::page
