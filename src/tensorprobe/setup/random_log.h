#pragma once

// The file of random_save(): a row for each call of a random function.

#include <map>

#include "tensorprobe/base/files.h"
#include "tensorprobe/recording/source_line.h"

namespace tensorprobe::setup {

class RandomLog {
 public:
  // `owner` is "rank0" or "proc123".
  RandomLog(const Path& folder, const std::string& owner);

  // The row is on disk when it returns. The stack begins with the innermost frame.
  void add(const std::string& function, const std::vector<SourceLine>& stack);

 private:
  void write_row(std::string_view name, std::string_view stack);

  OutputFile file_;
  std::map<std::string, int64_t> counts_;
};

}  // namespace tensorprobe::setup
