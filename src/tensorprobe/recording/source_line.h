#pragma once

#include <cstdint>
#include <string>

#include "tensorprobe/recording/trace.h"

namespace tensorprobe {

struct SourceLine {
  std::string file;  // Empty where unknown.
  int64_t line = 0;
  std::string function;
  std::string code;
};

// A frame as stack.json holds it.
std::string frame_text(const SourceLine& source);

// "model.py:41", or nothing where unknown.
std::string short_location(const SourceLine& source);

// The innermost frame that is not the framework's own: the line that the user would change.
SourceLine source_line(const Frames& frames);

}  // namespace tensorprobe
