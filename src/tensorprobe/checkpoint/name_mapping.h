#pragma once

// The user's word on what the target's tensors are called in the golden checkpoint.

#include <map>

#include "tensorprobe/base/files.h"
#include "tensorprobe/checkpoint/dotted_name.h"

namespace tensorprobe::checkpoint {

// docs/checkpoints.md describes the file.
class NameMapping {
 public:
  struct Entry {
    std::string key;  // As it was typed.
    Parts from;
    Parts to;
    bool transposes = false;
    bool is_used = false;
  };
  struct Mapped {
    std::string name;
    bool is_transposed = false;
  };

  NameMapping() = default;
  // Throws, naming the file and the entry, on what it cannot use.
  explicit NameMapping(const Path& path);

  Mapped apply(const std::string& name);

  const Path& path() const { return path_; }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  Entry* longest_at(std::span<const std::string> parts);

  Path path_;
  std::vector<Entry> entries_;
  std::multimap<std::string, size_t> by_start_;  // By the parts before the first wildcard.
};

// The value of an entry that transposes.
std::string transposing(const std::string& name);

}  // namespace tensorprobe::checkpoint
