#pragma once

#include <string>

#include "tensorprobe/recording/source_line.h"

namespace tensorprobe::by_hand {

// Reads the program's source text, where the machine that runs it has that.
class SourceFiles {
 public:
  // With its code, if the file has such a line.
  SourceLine completed(SourceLine source);

 private:
  std::string name_;  // Of the latest file.
  std::string text_;
};

}  // namespace tensorprobe::by_hand
